import contextlib
import signal
import types

import numpy as np
import pytest

import opwire
from opwire._wire import messages
from opwire_server import _housekeeping
from tests.support.servers import ServerProcess, wait_until
from tests.tenancy.devices import HUNG_COPY, HUNG_KERNEL, STRAY_ACCESS, FaultyGpu
from tests.tenancy.wire import MIB, Wire, chunk, echo, grow, outcome

FAULTY = ["-m", "tests.tenancy.faulty_server"]
SERVING = messages.HealthCheckResponse.SERVING
NOT_SERVING = messages.HealthCheckResponse.NOT_SERVING


@pytest.fixture(scope="module", autouse=True)
def compiled(emulated):
    """A kernel that is still compiling would look hung."""
    emulated.run("pad", x=np.ones(1, np.uint8), pad_width=[(0, 9)])


def watch(wire, service=""):
    """The statuses that the health service reports, as they come."""
    request = bytes([10, len(service)]) + service.encode()
    replies = wire.stream("/grpc.health.v1.Health/Watch").send(request).finish().call
    return (messages.HealthCheckResponse.FromString(reply).status for reply in replies)


def probes(address):
    return Wire(types.SimpleNamespace(address=str(address)))


def hang_a_copy(wire):
    return wire.start(echo(HUNG_COPY)).go_ahead().send(chunk(bytes(HUNG_COPY))).finish()


def test_out_of_memory_empties_the_cache_and_tries_again(lab):
    lab.start(device=FaultyGpu(MIB), memory_limit="1MiB")
    lab.device.cached = MIB
    assert lab.client("ann").pad(np.ones(2, np.uint8), [(1, 0)]).tolist() == [0, 1, 1]


@pytest.mark.parametrize("size", [MIB, 4 * MIB], ids=["unary", "streamed"])
@pytest.mark.parametrize("room", [0.5, 1.5], ids=["for the input", "for the result"])
def test_out_of_memory_fails_one_call(lab, size, room):
    lab.start(device=FaultyGpu())
    lab.device.memory = int(size * room)  # Another process has taken the rest.
    ann = lab.client("ann")
    with pytest.raises(opwire.ResourceExhausted) as caught:
        ann.pad(np.ones(size, np.uint8), [(1, 0)])
    assert caught.value.reason == "OUT_OF_MEMORY"
    wait_until(lambda: not lab.device.allocated and not lab.ledger.reserved)
    assert ann.pad(np.ones(2, np.uint8), [(1, 0)]).tolist() == [0, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provoke", "hang_limit", "cause"),
    [
        (lambda wire: wire.future("Execute", grow(STRAY_ACCESS)), 100, "AddressSanitizer"),
        (lambda wire: wire.future("Execute", grow(HUNG_KERNEL)), 0.5, "a kernel has not returned"),
        (lambda wire: hang_a_copy(wire).call, 0.5, "a copy has not returned"),
    ],
    ids=["stray access", "hung kernel", "hung copy"],
)
def test_a_broken_device_fails_health_and_the_process(provoke, hang_limit, cause):
    flags = "--hang-limit", hang_limit, "--health-listen", "127.0.0.1:0"
    with (
        ServerProcess(*flags, command=FAULTY) as server,
        Wire(server) as wire,
        probes(server.ready["health_listen"]) as probe,
    ):
        watches = [watch(wire), watch(probe), watch(probe, "liveness")]
        assert list(map(next, watches)) == [SERVING] * 3
        call = provoke(wire)
        assert list(map(next, watches)) == [NOT_SERVING] * 3
        assert call.code().name in ("UNAVAILABLE", "CANCELLED")
        assert server.process.wait(60) == 1
        (critical,) = [line for line in server.records if line["level"] == "critical"]
        assert cause in critical["message"]


def test_a_fault_is_noticed_though_its_call_was_cancelled(lab):
    lab.start(device=FaultyGpu())
    turnstile = lab.turnstile()
    call = lab.wire("ann").future("Execute", grow(STRAY_ACCESS))
    wait_until(lambda: turnstile.lengths)
    call.cancel()
    wait_until(lambda: all(job.cancelled for job in lab.server.pipeline.launcher._unfinished))
    turnstile.open.set()
    wait_until(lambda: lab.server.fault)


def test_sigterm_fails_health_finishes_admitted_calls_and_refuses_the_rest():
    flags = "--memory-limit", "1MiB", "--health-listen", "127.0.0.1:0"
    with (
        ServerProcess(*flags, quick=True) as server,
        Wire(server) as wire,
        probes(server.ready["health_listen"]) as probe,
    ):
        health = watch(wire)
        assert next(health) == SERVING
        admitted = wire.start(echo(MIB)).go_ahead()
        waiting = wire.start(echo(MIB))
        server.process.send_signal(signal.SIGTERM)
        assert next(health) == NOT_SERVING
        assert waiting.outcome() == outcome(wire.future("Execute", grow(1))) == "NOT_READY"
        assert next(watch(probe, "liveness")) == SERVING
        assert admitted.send(chunk(bytes(MIB))).finish().outcome() == "OK"
        assert server.process.wait(60) == 0


@pytest.mark.slow
def test_sigterm_does_not_wait_for_ever_on_a_hung_copy():
    with ServerProcess("--drain-limit", 0.5, command=FAULTY) as server, Wire(server) as wire:
        hang_a_copy(wire)
        wire.lease()  # The chunk has long been sent when this and the notice have passed.
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 1


def test_sigterm_during_start_up_exits_cleanly():
    with contextlib.closing(ServerProcess(command=FAULTY, ENDLESS_CHECK="1")) as server:
        wait_until(lambda: "checking the kernels" in server.log, seconds=120)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        assert len(server.records) == len(server.log.splitlines()) == 1


def test_idle_memory_goes_back_also_after_an_upload_that_never_ran(lab, monkeypatch):
    monkeypatch.setattr(_housekeeping, "_IDLE_SECONDS", 0)
    lab.start()
    wait_until(lambda: lab.device.idle_releases)
    upload = lab.wire("ann").start(echo(MIB)).go_ahead()
    wait_until(lambda: lab.device.live_tensors)
    before = lab.device.idle_releases
    upload.call.cancel()
    wait_until(lambda: lab.device.idle_releases > before)
