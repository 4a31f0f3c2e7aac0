"""Calls that meet a server which is starting, stopping, broken or absent."""

import asyncio
import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire
from opwire._transport import attempts
from opwire_kernels.errors import DeviceFaultError
from tests.support.servers import running, wait_until

SCHEMES = pytest.mark.parametrize("scheme", ["", "ipv4:"], ids=["one server", "replicas"])
CALLS = {
    "small": lambda gpu: gpu.pad([1], [(1, 0)]).size == 2,
    "streamed": lambda gpu: gpu.pad(np.ones(4 << 20, np.uint8), [(1, 0)]).sum() == 4 << 20,
    "put": lambda gpu: gpu.put([1]).shape == (1,),
    "info": lambda gpu: gpu.info().device == "cpu",
}


@pytest.fixture
def address():
    """One at which nothing listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def pauses(monkeypatch):
    """Has the call's `Attempts` once for each retry."""
    retried, sleep = [], attempts.Attempts._sleep
    monkeypatch.setattr(
        attempts.Attempts, "_sleep", lambda *call: (retried.append(call[0]), sleep(*call))
    )
    return retried


@contextlib.contextmanager
def compiling(address):
    """Yields a function that lets the server become ready."""
    checking, may_finish, may_stop = threading.Event(), threading.Event(), threading.Event()

    def serve():
        with running(listen=address, check=lambda engine: (checking.set(), may_finish.wait())):
            may_stop.wait()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(serve)
        try:
            assert checking.wait(60)
            yield may_finish.set
        finally:
            may_finish.set()
            may_stop.set()


@SCHEMES
@pytest.mark.parametrize("used", [True, False], ids=["used client", "new client"])
def test_calls_with_a_timeout_outlast_a_restart(address, pauses, scheme, used):
    with opwire.Client(scheme + address, timeout=60) as gpu, ThreadPoolExecutor(4) as pool:
        if used:
            with running(listen=address):
                assert all(call(gpu) for call in CALLS.values())
        pauses.clear()
        calls = [pool.submit(call, gpu) for call in CALLS.values()]
        wait_until(lambda: len(pauses) > 4 * len(calls) or any(call.done() for call in calls))
        with running(listen=address):
            assert all(call.result() for call in calls)


def test_a_restart_under_load_loses_no_call(address, pauses):
    def load(number):
        while not finished.is_set():
            assert CALLS["small" if number else "streamed"](gpu)
            answered.add(number)

    def wait_for_all():
        answered.clear()
        wait_until(lambda: len(answered) == len(loads) or any(each.done() for each in loads), 60)

    finished, answered = threading.Event(), set()
    with opwire.Client(address, timeout=60) as gpu, ThreadPoolExecutor(6) as pool:
        try:
            with running(listen=address):
                loads = [pool.submit(load, number) for number in range(6)]
                wait_for_all()
            pauses.clear()
            wait_until(lambda: len(pauses) > 3 * len(loads) or any(each.done() for each in loads))
            with running(listen=address):
                wait_for_all()
                finished.set()
                for each in loads:
                    each.result()
        finally:
            finished.set()


@pytest.mark.slow
@SCHEMES
def test_a_wrong_address_is_named_in_a_warning_and_then_in_the_error(address, caplog, scheme):
    advice = f"no answer from an opwire server at {scheme}{address}"
    with pytest.raises(opwire.Unavailable, match=advice):
        opwire.Client(scheme + address, timeout=5).info()
    (warning,) = [record for record in caplog.records if record.name == "opwire.client"]
    assert advice in warning.getMessage()


def test_what_waiting_cannot_mend_is_retried_only_once(cpu_server, address, pauses):
    with running() as server:
        stored = opwire.Client(server.address, timeout=60).put([1])
    for hopeless in (
        opwire.Client(address).info,  # With no timeout, it would wait for ever.
        opwire.Client(cpu_server.address, tls=True, timeout=60).info,
        stored.numpy,
    ):
        pauses.clear()
        with pytest.raises(opwire.Unavailable):
            hopeless()
        assert len(pauses) == 1


@pytest.mark.slow
@SCHEMES
@pytest.mark.parametrize("kind", [opwire.Client, opwire.AsyncClient])
def test_a_call_that_times_out_during_the_first_compile_says_so(address, scheme, kind):
    async def call():
        await kind(scheme + address, timeout=3).pad([1], [(1, 0)])

    with compiling(address), pytest.raises(opwire.Error, match="compiling its kernels") as caught:
        asyncio.run(call())
    assert "TLS" not in str(caught.value)


def test_a_call_without_a_timeout_waits_for_replicas_that_compile(address, pauses):
    with ThreadPoolExecutor(1) as pool, compiling(address) as finish:
        call = pool.submit(CALLS["small"], opwire.Client(f"ipv4:{address}"))
        wait_until(lambda: len(pauses) > 3 or call.done())
        finish()
        assert call.result()


@pytest.mark.slow
@SCHEMES
@pytest.mark.parametrize("timeout", [None, 8])
def test_a_call_that_meets_a_device_fault_says_so(monkeypatch, scheme, timeout):
    def break_down(*call):
        raise DeviceFaultError("the device is broken")

    with running() as server:
        monkeypatch.setattr(server.pipeline.engine, "queue", break_down)
        with pytest.raises(opwire.Unavailable, match="device is broken") as caught:
            CALLS["small"](opwire.Client(scheme + server.address, timeout=timeout))
    assert caught.value.reason in ("DEVICE_FAULT", "NOT_READY")
    assert caught.value.call_id in str(caught.value)
    assert "TLS" not in str(caught.value)
