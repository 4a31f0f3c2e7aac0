"""The event loop, and the tasks and threads beside it: none stops without being noticed."""

import asyncio
import os
import signal
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1.health import HealthServicer

import opwire
from opwire._wire import messages
from opwire_server import _housekeeping
from opwire_server._config.settings import flag
from opwire_server._telemetry import metrics
from tests.inference.raw_client import RawClient
from tests.support.servers import ServerProcess, wait_until
from tests.tenancy import test_tls
from tests.tenancy.devices import FaultyGpu, WatchedCpu
from tests.tenancy.scraping import Scrape
from tests.tenancy.team import replace_file, tenants_file, token
from tests.tenancy.test_faults import NOT_SERVING, SERVING, probes
from tests.tenancy.wire import MIB, Wire, chunk, echo, outcome

# A server with one thing replaced by one that blocks for ever, or raises.
BROKEN_SERVER = """
import runpy, threading
from opwire_server._pipeline import pipeline as _pipeline
from opwire_server._scheduling import launcher as _launcher
{}
runpy.run_module("tests.support.quick_server")
"""


def broken_server(statement, *flags):
    return ServerProcess(*flags, command=["-c", BROKEN_SERVER.format(statement)])


def fail(*arguments):
    raise RuntimeError("a bug")


def small_call(wire):
    request = echo(1)
    request.data.append(b"\1")
    return wire.future("Execute", request, timeout=30)


def is_refused(wire):
    return outcome(wire.future("GetInfo", b"", timeout=30)) == "BAD_CREDENTIALS"


def status(probe, service):
    request = bytes([10, len(service)]) + service.encode()
    reply = probe.future("/grpc.health.v1.Health/Check", request, timeout=30).result()
    return messages.HealthCheckResponse.FromString(reply).status


@pytest.mark.slow
def test_probes_fail_while_the_event_loop_is_stuck(lab, caplog):
    lab.start(health_listen="127.0.0.1:0")
    proceed = threading.Event()
    lab.server.pipeline.check_open = proceed.wait
    with probes(lab.server.addresses["health_listen"]) as probe:
        assert outcome(probe.future("GetInfo", b"")) == "UNIMPLEMENTED"
        call = lab.wire("ann").future("AcquireLease", b"")
        try:
            wait_until(lambda: status(probe, "liveness") == NOT_SERVING, seconds=60)
            assert status(probe, "") == NOT_SERVING
            wait_until(lambda: "the event loop is stuck" in caplog.text)
        finally:
            proceed.set()
        assert outcome(call) == "OK"
        wait_until(lambda: status(probe, "liveness") == status(probe, "") == SERVING)


@pytest.mark.slow
def test_a_process_whose_event_loop_stays_stuck_exits():
    statement = "_pipeline.Pipeline.check_open = lambda self: threading.Event().wait()"
    with broken_server(statement, "--hang-limit=0.5") as server, Wire(server) as wire:
        call = wire.future("AcquireLease", b"")
        assert server.process.wait(90) == 1
        assert outcome(call) != "OK"
        assert "event loop" in server.records[-1]["message"]


def test_a_watcher_of_the_probes_cannot_hold_up_the_event_loop(lab, monkeypatch):
    lab.start(health_listen="127.0.0.1:0")
    telling, proceed = threading.Event(), threading.Event()
    # The stock servicer waits here until each watcher has taken the news.
    monkeypatch.setattr(HealthServicer, "set", lambda *_: (telling.set(), proceed.wait()))
    wire, server = lab.wire("ann"), lab.server
    server.pipeline.check_open = lambda: server._health.set(ready=False, alive=True)
    try:
        assert outcome(wire.future("AcquireLease", b"", timeout=30)) == "OK"
        assert telling.wait(30)
    finally:
        proceed.set()


@pytest.mark.parametrize(
    ("part", "method"),
    [("store", "end_leases"), ("ledger", "drop_idle_accounts"), ("launcher", "progress")],
)
def test_a_failing_chore_is_logged_and_stops_no_other(lab, caplog, monkeypatch, part, method):
    lab.start()
    with monkeypatch.context() as patch:
        # A class of its own, since this process may run other servers.
        broken = getattr(lab.server.pipeline, part)
        patch.setattr(broken, "__class__", type(part, (type(broken),), {method: property(fail)}))
        wait_until(lambda: "a bug" in caplog.text)
        replace_file(lab.file, tenants_file(bob=""))
        ann = lab.wire("ann")
        wait_until(lambda: is_refused(ann))
    assert caplog.text.count("RuntimeError: a bug") == 1
    assert lab.server.fault is None


def test_leases_end_again_after_a_failure(lab, caplog, monkeypatch):
    lab.start(lease=0.1)
    with monkeypatch.context() as patch:
        patch.setattr(lab.server.pipeline.store, "end_leases", fail)
        wait_until(lambda: "a bug" in caplog.text)
        lab.wire("ann").lease()
    lab.wait_for("ann", leases=0)


def test_a_chore_that_keeps_failing_stops_the_server(lab, monkeypatch):
    monkeypatch.setattr(_housekeeping, "_FAILURES_IN_A_ROW", 3)
    lab.start()
    lab.ledger.drop_idle_accounts = fail
    assert "a bug" in wait_until(lambda: lab.server.fault)


def test_housekeeping_that_ends_stops_the_server(lab):
    def cancel():
        raise asyncio.CancelledError

    lab.start()
    lab.ledger.drop_idle_accounts = cancel
    assert "housekeeping" in wait_until(lambda: lab.server.fault)


def test_a_failure_to_release_idle_memory_is_logged(lab, caplog, monkeypatch):
    monkeypatch.setattr(_housekeeping, "_IDLE_SECONDS", 0)
    device = WatchedCpu()
    device.release_idle_memory = fail
    lab.start(device=device)
    wait_until(lambda: "a bug" in caplog.text)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_collector_that_dies_stops_the_server(lab):
    lab.start(device=FaultyGpu())
    lab.server.pipeline.launcher._finish_oldest_turn = fail
    assert outcome(small_call(lab.wire("ann"))) == "DEVICE_FAULT"
    assert "opwire-collector" in lab.server.fault


@pytest.mark.slow
def test_a_launcher_that_dies_is_logged_and_the_process_exits():
    statement = "_launcher.Launcher._choose = lambda self: 1 / 0"
    with broken_server(statement) as server, Wire(server) as wire:
        assert outcome(small_call(wire)) == "DEVICE_FAULT"
        assert server.process.wait(60) == 1
        assert len(server.records) == len(server.log.splitlines())
        assert "ZeroDivisionError" in server.log


@pytest.mark.slow
def test_a_file_that_does_not_answer_holds_up_no_call(lab, monkeypatch):
    lab.start(metrics_listen="127.0.0.1:0")
    reading, proceed = threading.Event(), threading.Event()
    read_bytes = Path.read_bytes

    def hang(path):
        if path == lab.file:
            reading.set()
            proceed.wait()
        return read_bytes(path)

    def broken_files():
        return Scrape(lab.server.addresses["metrics_listen"]).total("opwire_broken_files")

    monkeypatch.setattr(Path, "read_bytes", hang)
    try:
        reading.wait()
        assert outcome(small_call(lab.wire("ann"))) == "OK"
        wait_until(broken_files)
    finally:
        proceed.set()
    wait_until(lambda: not broken_files())


@pytest.mark.slow
def test_the_event_loop_opens_no_file_while_it_serves(tmp_path):
    statement = """
import logging, sys
def report(event, details):
    waits = event.startswith(("open", "os.listdir", "os.scandir", "socket.get", "time.sleep"))
    if waits and threading.current_thread() is threading.main_thread():
        logging.error("the loop waited for %s %s", event, details)
_pipeline.Pipeline.open = lambda self, open=_pipeline.Pipeline.open: (
    open(self), sys.addaudithook(report)
)
"""
    tenants = replace_file(tmp_path / "tenants.toml", tenants_file(ann=""))
    files = {"tenants": tenants, **test_tls.install(tmp_path, test_tls.OURS.issue("gpu.test"))}
    flags = [f"{flag(name)}={path}" for name, path in files.items()]
    flags += [f"--{name}-listen=127.0.0.1:0" for name in ("inference", "health", "metrics")]
    with broken_server(statement, *flags, "--log-level=debug") as server:
        replace_file(tenants, tenants_file(bob=""))
        test_tls.install(tmp_path, test_tls.THEIRS.issue("gpu.test"))
        wait_until(lambda: server.log.count("reloaded") >= 2)
        with test_tls.connect(server, test_tls.THEIRS, secret=token("bob")) as bob:
            kept = bob.put(np.zeros(4 * MIB, np.uint8))
            assert bob.pad(kept, [(0, 1)]).shape == (4 * MIB + 1,)
            assert bob.info().tenant == "bob"
            with pytest.raises(opwire.InvalidArgument):
                bob.pad([1], [(2, 0)], mode="reflect")
        trust = grpc.ssl_channel_credentials(test_tls.THEIRS.cert)
        with RawClient(server.ready["inference_listen"], token("bob"), trust, "gpu.test") as raw:
            assert raw.call("ModelMetadata", name="pad").name == "pad"
            assert raw.infer("pad", x=np.ones(1, np.uint8), pad_width=[[1, 0]])
        assert Scrape(server.ready["metrics_listen"]).total("opwire_calls_total")
        assert [line["message"] for line in server.records if "waited" in line["message"]] == []


def test_a_scrape_that_is_held_up_holds_up_no_call(lab, monkeypatch):
    lab.start(metrics_listen="127.0.0.1:0")
    scraping, proceed = threading.Event(), threading.Event()
    monkeypatch.setattr(metrics, "dropped_lines", lambda: scraping.set() or proceed.wait())
    scrape = lab.pool.submit(Scrape, lab.server.addresses["metrics_listen"])
    try:
        assert scraping.wait(30)
        assert outcome(small_call(lab.wire("ann"))) == "OK"
    finally:
        proceed.set()
    assert scrape.result().total("opwire_ready")


def nest_deeply(path):
    replace_file(path, "tenants = " + "[" * 100_000)


def become_a_fifo(path):
    os.mkfifo(path.with_suffix(".fifo"))
    path.with_suffix(".fifo").replace(path)


@pytest.mark.parametrize("spoil", [nest_deeply, become_a_fifo])
def test_tokens_can_be_revoked_after_any_bad_file(lab, caplog, spoil):
    lab.start()
    spoil(lab.file)
    wait_until(lambda: "keeping the previous" in caplog.text)
    replace_file(lab.file, tenants_file(bob=""))
    ann = lab.wire("ann")
    wait_until(lambda: is_refused(ann))


def test_a_tenant_that_is_missing_for_a_moment_keeps_its_tensors(lab):
    lab.start()
    kept, bob = lab.client("bob").put(np.arange(3)), lab.wire("bob")
    whole = lab.file.read_text()
    replace_file(lab.file, whole[: whole.index("[tenants.bob]")])
    wait_until(lambda: is_refused(bob))
    time.sleep(0.5)  # For housekeeping to see it.
    replace_file(lab.file, whole)
    wait_until(lambda: not is_refused(bob))
    assert kept.numpy().tolist() == [0, 1, 2]


def test_a_removed_tenant_gets_the_whole_time_of_a_lease(lab):
    lab.start()
    bob = lab.wire("bob")
    lease = lab.server.pipeline.store._leases[bob.lease()]
    expired_at = lease.expires
    replace_file(lab.file, tenants_file(ann=""))
    wait_until(lambda: lease.expires > expired_at)


@pytest.mark.slow
def test_the_servers_own_pause_does_not_count_against_clients():
    limit = 5
    flags = [f"--{name}={limit}" for name in ("lease", "stall-limit", "wait-limit", "hang-limit")]
    with (
        ServerProcess(*flags, "--memory-limit=2MiB", quick=True) as server,
        opwire.Client(server.address) as client,
        Wire(server) as wire,
    ):
        kept = client.put(np.arange(3))
        silent = messages.RenewLeaseRequest(lease=wire.lease())
        uploading = wire.start(echo(MIB)).go_ahead()
        waiting = wire.start(echo(MIB))
        wait_until(lambda: client.info().waiting_calls)
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(limit + 1)
        server.process.send_signal(signal.SIGCONT)
        time.sleep(0.5)  # For timers to fire, if they are going to.
        assert outcome(wire.future("RenewLease", silent)) == "OK"
        assert uploading.send(chunk(bytes(MIB))).finish().outcome() == "OK"
        assert waiting.go_ahead().send(chunk(bytes(MIB))).finish().outcome() == "OK"
        assert kept.numpy().tolist() == [0, 1, 2]
