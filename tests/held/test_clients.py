"""Both clients use held streams by themselves, and go back to Execute where they must."""

import asyncio
import contextlib
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import opwire
from opwire._transport import held_stream, lanes, threads
from opwire_server._frontend import held
from tests.cluster.conftest import connect  # noqa: F401 - a fixture
from tests.held.streams import SLOW
from tests.support.released import ReleaseMissingError, released_tree, server_of
from tests.support.servers import running, wait_until
from tests.tenancy.team import token


def numbered(number):
    return np.full(3, number, np.int32)


def check(client, number):
    np.testing.assert_array_equal(client.pad(numbered(number), [(0, 1)]), [number] * 3 + [0])


def slow_call(client):
    return client.pad(np.ones(SLOW), [(0, 0)])


def methods(ended, count):
    wait_until(lambda: len(ended) >= count)
    return [call.method for call in ended]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


def test_small_calls_of_every_kind_go_on_the_stream(connect, ended):  # noqa: F811
    with running() as server:
        client = connect(server.address)
        check(client, 1)
        stored = client.put(numbered(2))
        np.testing.assert_array_equal(client.pad(stored, [(0, 0)]), numbered(2))
        with pytest.raises(opwire.InvalidArgument, match=r"pad.*\(call ") as caught:
            client.pad(stored, [(0, 0)] * 2)
        assert client.pad(np.ones(1 << 20, np.uint8), [(0, 0)]).all()
        assert methods(ended, 5) == ["ExecuteMany"] * 5
    assert (caught.value.reason, caught.value.call_id) == ("BAD_ARGUMENT", ended[3].id)


def test_no_call_is_lost_or_repeated_when_streams_are_replaced(lab, ended, monkeypatch):
    monkeypatch.setattr(held, "AGE_SECONDS", 0.05)
    monkeypatch.setattr(held, "_TICK_SECONDS", 0.05)
    closed, close = [], held._Stream.close
    monkeypatch.setattr(held._Stream, "close", lambda *a, **k: closed.append(a) or close(*a, **k))
    lab.start()
    client, numbers = lab.client("ann"), itertools.count()

    def call_on(_):
        while len(set(closed)) < 8:
            check(client, next(numbers))

    list(lab.pool.map(call_on, range(8)))
    made = next(numbers)
    assert len(methods(ended, made)) == made
    assert {call.code for call in ended} == {"OK"}


def test_a_timeout_stops_only_its_own_call(lab, ended, slow):
    client = lab.client("ann")
    other = lab.pool.submit(slow_call, client)
    wait_until(lambda: slow.running)
    with pytest.raises(opwire.DeadlineExceeded):
        slow_call(client.with_options(timeout=0.3))
    check(client, 1)
    wait_until(lambda: slow.running == 1)
    slow.finish.set()
    assert other.result().all()
    assert methods(ended, 3) == ["ExecuteMany"] * 3


def test_cancelling_a_task_stops_only_its_own_call(lab, ended, slow):
    async def main():
        async with opwire.AsyncClient(lab.server.address, token("ann")) as client:
            doomed, other = (asyncio.create_task(slow_call(client)) for _ in range(2))
            await until(lambda: slow.running == 2)
            doomed.cancel()
            await until(lambda: ended)
            assert slow.running == 1
            slow.finish.set()
            assert (await other).all()

    asyncio.run(main())
    assert methods(ended, 2) == ["ExecuteMany"] * 2
    assert [call.code for call in ended] == ["CANCELLED", "OK"]


def test_an_async_client_takes_no_thread_for_small_calls_however_many(lab, ended, monkeypatch):
    lab.start()
    turnstile = lab.turnstile()

    async def main():
        async with opwire.AsyncClient(lab.server.address, token("ann")) as client:
            before = len(sys._current_frames())
            with monkeypatch.context() as patch:
                patch.delattr(threads._Pool, "submit")
                calls = asyncio.gather(*(client.pad(numbered(n), [(0, 0)]) for n in range(1000)))
                await until(lambda: calls.done() or len(lab.server.pipeline.calls) > 200)
                assert len(sys._current_frames()) < before + 10
                turnstile.open.set()
                return await calls

    np.testing.assert_array_equal(asyncio.run(main()), list(map(numbered, range(1000))))
    assert methods(ended, 1000) == ["ExecuteMany"] * 1000  # So none was refused and sent again.


def test_clients_that_overfill_their_tenant_together_all_get_through(lab):
    lab.start(limits={"calls_per_tenant": 16})

    async def burst():
        async with opwire.AsyncClient(lab.server.address, token("ann")) as client:
            return await asyncio.gather(*(client.pad(numbered(n), [(0, 0)]) for n in range(100)))

    for results in lab.pool.map(lambda _: asyncio.run(burst()), range(3)):
        np.testing.assert_array_equal(results, list(map(numbered, range(100))))


class Proxy(grpc.GenericRpcHandler):
    """Passes unary calls on. `stream(onward, requests, context)` serves ExecuteMany."""

    def __init__(self, channel, stream):
        self.streams = 0
        self._channel, self._stream = channel, stream

    def service(self, details):
        if not details.method.endswith("ExecuteMany"):
            onward = self._channel.unary_unary(details.method)
            return grpc.unary_unary_rpc_method_handler(lambda request, _: onward(request))
        self.streams += 1
        onward = self._channel.stream_stream(details.method)
        return self._stream and grpc.stream_stream_rpc_method_handler(
            lambda *arguments: self._stream(onward, *arguments)
        )


@contextlib.contextmanager
def behind_a_proxy(stream):
    with (
        running() as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
        ThreadPoolExecutor(8) as pool,
    ):
        proxy = Proxy(channel, stream)
        port = grpc.server(pool, [proxy])
        proxy.address = f"127.0.0.1:{port.add_insecure_port('127.0.0.1:0')}"
        port.start()
        try:
            yield proxy
        finally:
            port.stop(None).wait()


def buffer_the_request(onward, requests, context):
    yield from onward(iter(list(requests)))


def cut_with(code):
    """Loses the third reply, so that call has run."""

    def cut(onward, requests, context):
        replies = onward(requests)
        yield from itertools.islice(replies, 3)  # The welcome comes first.
        next(replies, None)
        replies.cancel()
        if code is not grpc.StatusCode.OK:
            context.abort(code, "Received RST_STREAM with error code 2")

    return cut


@pytest.mark.parametrize(
    ("stream", "on_the_stream"),
    [
        pytest.param(None, 0, id="unknown"),
        pytest.param(buffer_the_request, 0, id="buffered"),
        *(
            pytest.param(cut_with(grpc.StatusCode[name]), 3, id=f"cut, {name}")
            for name in ("OK", "INTERNAL", "CANCELLED")
        ),
    ],
)
def test_where_streams_fail_calls_use_execute(connect, ended, monkeypatch, stream, on_the_stream):  # noqa: F811
    monkeypatch.setattr(lanes, "_SEARCH_SECONDS", 600)
    if stream is buffer_the_request:
        monkeypatch.setattr(held_stream, "_WELCOME_SECONDS", 0.2)
    with behind_a_proxy(stream) as proxy:
        client = connect(proxy.address)
        for number in range(10):
            check(client, number)
        afterwards = ["Execute"] * (8 if on_the_stream else 10)
        expected = ["ExecuteMany"] * on_the_stream + afterwards
        assert methods(ended, len(expected)) == expected
        tried = proxy.streams
        check(client, 10)
        assert proxy.streams == tried
        client.close()


def test_the_stream_is_tried_again_after_a_while(lab, ended, monkeypatch):
    monkeypatch.setattr(lanes, "_LONG_REST_SECONDS", 0.2)
    lab.start()
    client = lab.client("ann")
    with monkeypatch.context() as patch:
        patch.setattr(held, "MAX_STREAMS", 0)
        check(client, 1)
    assert methods(ended, 1) == ["Execute"]
    wait_until(lambda: check(client, 2) or ended[-1].method == "ExecuteMany")


@pytest.mark.slow
def test_the_released_server_gets_execute_and_logs_no_error():
    try:
        tree = released_tree()
    except ReleaseMissingError as missing:
        pytest.skip(str(missing))

    async def together(address):
        async with opwire.AsyncClient(address) as client:
            return await asyncio.gather(*(client.pad(numbered(n), [(0, 0)]) for n in range(200)))

    with server_of(tree) as server, opwire.Client(server.address) as client:
        check(client, 1)
        results = asyncio.run(together(server.address))
        np.testing.assert_array_equal(results, list(map(numbered, range(200))))
        calls = [(line["method"], line["code"]) for line in server.records if "code" in line]
    assert calls == [("Execute", "OK")] * 201
