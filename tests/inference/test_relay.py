"""The process that owns --inference-listen: what it keeps from the server, and how both end."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import sys
import threading
import time
import types
from pathlib import Path

import grpc
import numpy as np
import pytest

import opwire
from opwire_server._errors import StartError
from opwire_server._frontend import ports, rpc
from opwire_server._frontend.relay import child, link
from opwire_server._frontend.relay.context import RelayedContext
from tests.inference.raw_client import RawClient
from tests.inference.test_port import MIB, PORT, SLOTS, padding, reason, unread_calls
from tests.support.servers import ServerProcess, running, wait_until
from tests.tenancy.test_tls import OURS, THEIRS, install

Code = grpc.StatusCode
FLAG = "--inference-listen=127.0.0.1:0"
FAULTY_RELAY = """
import runpy
from opwire_server._frontend.relay.orders import Orders
Orders._read = lambda *_: 1 / 0
runpy.run_module("opwire_server._frontend.relay.process", run_name="__main__")
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it finds the relay in /proc")


def is_relay(pid):
    with contextlib.suppress(OSError):
        return b"relay.process" in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False


def relays_of(parent):
    found = set()
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{parent}\n" in status.read_text() and is_relay(status.parent.name):
                found.add(int(status.parent.name))
    return found


@contextlib.contextmanager
def embedded(**settings):
    """A server whose `relay` is that process's id."""
    others = relays_of(os.getpid())
    with running(**PORT, **settings) as server:
        (server.relay,) = relays_of(os.getpid()) - others
        yield server
    assert not Path(f"/proc/{server.relay}").exists()


def messages_of(server, level):
    return [line["message"] for line in server.records if line["level"] == level]


def test_the_event_loop_moves_a_large_call_in_pieces(monkeypatch):
    def sending(self, number, size, piece, note):
        sent.append(len(piece))
        send(self, number, size, piece, note)

    def receiving(self, nbytes):
        received.append(nbytes)
        receive(self, nbytes)

    sent, received = [], []
    send, receive = link.Link._send_frame, link.Link.buffer_updated
    monkeypatch.setattr(link.Link, "_send_frame", sending)
    monkeypatch.setattr(link.Link, "buffer_updated", receiving)
    x = np.arange(7 * MIB + 1, dtype=np.int32)
    with embedded() as server, RawClient(server) as client:
        np.testing.assert_array_equal(client.infer("pad", x=x, pad_width=[[0, 0]])["y"], x)
    for sizes in sent, received:
        assert max(sizes) <= MIB < x.nbytes <= sum(sizes)


def test_a_relay_that_is_held_up_holds_up_no_call_on_the_main_port_and_stalls_no_client():
    def request_once_paused():
        paused.wait()
        yield padding(1)

    paused = threading.Event()
    with embedded(stall_limit=2) as server, RawClient(server) as stock:
        call = stock.start_with("ModelInfer", request_once_paused())
        wait_until(lambda: server.pipeline.host_memory.reserved)
        os.kill(server.relay, signal.SIGSTOP)
        try:
            paused.set()
            with opwire.Client(server.address, timeout=30) as client:
                assert client.pad([1], [(1, 0)]).tolist() == [0, 1]
            time.sleep(2.5)
        finally:
            os.kill(server.relay, signal.SIGCONT)
        assert call.code() == Code.OK


def test_a_call_has_its_clients_deadline_and_address_and_ends_when_it_leaves():
    def start():
        return client.start_with("ModelInfer", iter(silence.wait, True))  # It has 120 s.

    silence = threading.Event()
    with embedded() as server, RawClient(server) as client, contextlib.ExitStack() as stack:
        stack.callback(silence.set)
        holders = [start() for _ in range(SLOTS // 2)]
        wait_until(lambda: len(server.pipeline.calls) == len(holders))
        began, waiting = time.monotonic(), start()
        (call,) = wait_until(lambda: list(server.pipeline.calls)[len(holders) :])
        assert call.deadline == pytest.approx(began + 120, abs=5)
        assert call.peer.startswith("127.0.0.1:")
        waiting.cancel()
        wait_until(lambda: call not in server.pipeline.calls, seconds=10)
        assert call.code == "CANCELLED"


def test_it_follows_new_certificates_and_names_tenants_by_theirs(tmp_path, caplog):
    def answer(authority):
        cert, key = authority.issue("ann")
        credentials = grpc.ssl_channel_credentials(authority.cert, key, cert)
        with RawClient(server, None, credentials, "gpu.test") as client:
            return client.start("ModelInfer", padding(1)).code()

    caplog.set_level("INFO", "opwire")
    with embedded(**install(tmp_path, OURS.issue("gpu.test"), OURS.cert)) as server:
        assert (answer(OURS), answer(THEIRS)) == (Code.OK, Code.UNAVAILABLE)
        install(tmp_path, THEIRS.issue("gpu.test"), THEIRS.cert)
        wait_until(lambda: answer(THEIRS) == Code.OK)
        assert answer(OURS) == Code.UNAVAILABLE
    calls = [record.fields for record in caplog.records if record.message == "call"]
    assert [call["tenant"] for call in calls] == ["ann", "ann"]


def test_a_handler_that_fails_answers_and_is_logged(monkeypatch, caplog):
    with embedded() as server, RawClient(server) as client:
        with monkeypatch.context() as patch:
            patch.delattr(rpc, "_read_headers")
            assert client.start("ModelInfer", padding(1)).code() == Code.INTERNAL
        assert client.start("ModelInfer", padding(1)).code() == Code.OK
    assert "a relayed RPC failed" in caplog.text


def test_a_fault_in_the_relay_answers_and_is_logged(monkeypatch, caplog, tmp_path):
    (tmp_path / "faulty_relay.py").write_text(FAULTY_RELAY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(child, "_MODULE", "faulty_relay")
    with running(**PORT) as server, RawClient(server) as client:
        assert client.start("ModelInfer", padding(1)).code() == Code.INTERNAL
        assert client.call("ServerLive").live
    assert "the relay wrote: ZeroDivisionError" in caplog.text


def test_a_client_that_catches_up_after_a_stall_is_told_what_the_log_says(monkeypatch):
    async def abort_late(context, *error):
        stalled.set()
        await asyncio.sleep(0.5)
        await abort(context, *error)

    stalled, abort = threading.Event(), RelayedContext.abort
    monkeypatch.setattr(RelayedContext, "abort", abort_late)
    with embedded(stall_limit=1) as server:
        wire, (unread,) = unread_calls(server, "ann", 1, 3 * MIB)
        with wire:
            assert stalled.wait(30)
            assert unread.outcome() == "STALLED"


@pytest.mark.slow
def test_an_idle_relay_gives_its_memory_back():
    def resident():
        status = Path(f"/proc/{server.relay}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) << 10

    with embedded() as server, RawClient(server) as client:
        at_rest = resident()
        assert client.start("ModelInfer", padding(24 * MIB)).code() == Code.OK
        assert resident() > at_rest + 24 * MIB
        wait_until(lambda: resident() < at_rest + 16 * MIB)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_both_processes_loses_no_admitted_call(stop):
    with ServerProcess(FLAG, quick=True) as server:
        (relay,) = relays_of(server.process.pid)
        address = types.SimpleNamespace(addresses=server.ready)
        wire, (unread,) = unread_calls(address, "ann", 1, 3 * MIB)
        with wire, RawClient(address) as late:
            unread.call.initial_metadata()  # Its reply is on its way.
            for process in relay, server.process.pid:
                os.kill(process, stop)
            wait_until(lambda: not late.call("ServerReady").ready)
            wait_until(lambda: late.start("ModelInfer", padding(1)).code() != Code.OK)
            assert reason(late.start("ModelInfer", padding(1))) == "NOT_READY"
            assert unread.outcome() == "OK"
        assert server.process.wait(30) == 0
        assert not is_relay(relay)
        assert {line["level"] for line in server.records} == {"info"}


def test_the_port_comes_free_when_the_server_is_killed():
    def is_free():
        with contextlib.suppress(OSError), socket.create_server((host, int(number))):
            return True

    with ServerProcess(FLAG, quick=True) as server:
        host, number = server.ready["inference_listen"].split(":")
        assert not is_free()
    wait_until(is_free)


def test_the_server_exits_if_the_relay_dies():
    with ServerProcess(FLAG, quick=True) as server:
        (relay,) = relays_of(server.process.pid)
        os.kill(relay, signal.SIGKILL)
        assert server.process.wait(30) == 1
        (alarm,) = messages_of(server, "critical")
        assert "Open Inference port is broken" in alarm
        assert "ended with status -9" in alarm


@pytest.mark.slow
def test_the_server_stops_if_the_relay_hangs_but_not_if_it_is_idle():
    with embedded(hang_limit=1) as server:
        time.sleep(7)
        assert server.fault is None
        os.kill(server.relay, signal.SIGSTOP)
        assert "silent for 6 s (--hang-limit)" in wait_until(lambda: server.fault)


def test_it_starts_where_asyncio_can_start_no_process(monkeypatch):
    """That is so in a host program that has installed uvloop."""
    monkeypatch.setattr(asyncio.BaseEventLoop, "subprocess_exec", None)
    with embedded() as server, RawClient(server) as client:
        assert client.call("ServerLive").live


def test_a_relay_that_cannot_start_says_why(monkeypatch, caplog):
    monkeypatch.setattr(child, "_MODULE", "missing_module")
    with pytest.raises(StartError, match=r"--inference-listen: .* status 1"), running(**PORT):
        pass
    assert "No module named missing_module" in caplog.text


def test_so_does_a_host_program_with_no_interpreter(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/python")
    with pytest.raises(StartError, match=r"--inference-listen: .*/no/python"), running(**PORT):
        pass


@pytest.mark.parametrize("checked", [True, False])
def test_a_port_that_is_taken_leaves_no_process(monkeypatch, checked):
    if not checked:  # As if it were taken between the check and gRPC's attempt.
        monkeypatch.setattr(ports, "check_free", lambda *_: None)
    others = relays_of(os.getpid())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        refusal = f"cannot listen on {address}: .* change --inference-listen"
        with pytest.raises(StartError, match=refusal), running(inference_listen=address):
            pass
    assert relays_of(os.getpid()) == others
