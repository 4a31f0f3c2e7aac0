"""Calls a server through nginx and haproxy: with the documented settings, and with wrong ones."""

import asyncio
import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire
from tests.cluster.proxies import Haproxy, Nginx
from tests.compatibility import job
from tests.compatibility.outcomes import assert_same
from tests.support.servers import ServerProcess, running, wait_until
from tests.tenancy.devices import Turnstile
from tests.tenancy.scraping import Scrape
from tests.tenancy.team import replace_file, tenants_file, token

# Longer than nginx's default timeouts, than a lease, and than the server keeps a connection.
_LONG_SECONDS = 70
_SMALL, _UNARY, _STREAMED = (np.ones(size, np.uint8) for size in (1, 3 << 19, 5 << 20))
_RATE_LIMIT = {
    "upstream": "limit_req_zone $server_port zone=calls:1m rate=1r/m; upstream",
    "location / {": "location / { limit_req zone=calls; limit_req_status 429;",
}
_NO_SIZE_SETTING = {"client_max_body_size 0;": ""}
# These leave only what a proxy needs to pass gRPC at all. haproxy has no timeouts of its own, so it
# gets those of the file that Debian installs.
_NGINX_DEFAULTS = _NO_SIZE_SETTING | dict.fromkeys(
    ["keepalive 32;", "client_body_timeout 1h;", "grpc_read_timeout 1h;", "grpc_send_timeout 1h;"],
    "",
)
_HAPROXY_DEFAULTS = {f"timeout {side} 1h": f"timeout {side} 50s" for side in ("client", "server")}
_MANY_CALLS, _IN_FLIGHT, _PAUSE_SECONDS = 100_000, 64, 120
_NGINX_TIMEOUT = {"grpc_read_timeout 1h": "grpc_read_timeout 1s"}
_HAPROXY_TIMEOUT = {"timeout server 1h": "timeout server 1s"}
# (proxy, changes to its settings, input, error, words in its message). The server never finishes.
_MISTAKES = [
    (Nginx, _NO_SIZE_SETTING, _UNARY, opwire.ResourceExhausted, "HTTP 413.*client_max_body_size"),
    (Nginx, _NO_SIZE_SETTING, _STREAMED, opwire.Unavailable, "cut short.*client_max_body_size"),
    (Nginx, _NGINX_TIMEOUT, _SMALL, opwire.Unavailable, "HTTP 504.*grpc_read_timeout"),
    (Nginx, _NGINX_TIMEOUT, _STREAMED, opwire.Unavailable, "cut short.*grpc_read_timeout"),
    (Nginx, _RATE_LIMIT | _NGINX_TIMEOUT, _SMALL, opwire.Unavailable, "HTTP 429.*limit_req"),
    (Nginx, {" http2": ""}, _SMALL, opwire.Unavailable, "nginx: http2"),
    (Haproxy, _HAPROXY_TIMEOUT, _SMALL, opwire.Unavailable, "HTTP 504.*timeout server"),
    (Haproxy, _HAPROXY_TIMEOUT, _STREAMED, opwire.Unavailable, "cut short.*timeout server"),
    (Haproxy, {" proto h2": ""}, _SMALL, opwire.Unavailable, "HTTP 502.*proto h2"),
]


def proxies(folder, flags):
    tenants = tenants_file(**job.TENANTS, cat='memory = "20MiB"')
    settings = {"work_limit": job.WORK_LIMIT, "wait_limit": 600, "hang_limit": 600}
    with (
        running(
            tenants=replace_file(folder / "tenants.toml", tenants),
            metrics_listen="127.0.0.1:0",
            **settings,
        ) as server,
        Nginx(server.address) as nginx,
        Haproxy(server.address) as haproxy,
    ):
        direct = job.outcomes(server.address)
        for proxy in nginx, haproxy:
            assert_same(job.outcomes(proxy.address, tls=proxy.tls), direct)
            _check_large_calls(proxy)
        _check_long_calls(server, [nginx, haproxy])
        assert not _calls_cut_short(server), "a proxy cut calls short, and the client repeated them"
        _check_mistakes(server)
    _check_a_missing_server()


def proxy_defaults(folder, flags):
    """A held stream meets limits that a small call never does: on its size, and its idle time."""

    async def both():
        await asyncio.gather(
            _call_pause_and_call(Nginx, _NGINX_DEFAULTS),
            _call_pause_and_call(Haproxy, _HAPROXY_DEFAULTS),
        )

    asyncio.run(both())


async def _call_pause_and_call(kind, changes):
    async def make(numbers, length):
        for number in numbers:
            x = np.full(length, number)
            assert np.array_equal(await client.pad(x, [(0, 0)]), x)

    async def make_together(count, length):
        numbers = iter(range(count))
        await asyncio.gather(*(make(numbers, length) for _ in range(_IN_FLIGHT)))

    with (
        ServerProcess("--metrics-listen=127.0.0.1:0", quick=True) as server,
        kind(server.address, changes) as proxy,
    ):
        async with opwire.AsyncClient(proxy.address, "", proxy.tls) as client:
            tensor = await client.put(_SMALL)
            await make_together(_MANY_CALLS, length=1)
            await asyncio.sleep(_PAUSE_SECONDS)
            await make_together(2000, length=1024)  # These pass 1 MiB on any machine.
            assert await tensor.numpy() == _SMALL
        metrics = Scrape(server.ready["metrics_listen"])
    held, single = (
        metrics.total("opwire_calls_total", method=method, operator="pad", code="OK")
        for method in ("ExecuteMany", "Execute")
    )
    print(f"{kind.program}: {held:,.0f} calls on held streams, {single:,.0f} with Execute")
    assert held, "no call used a held stream"
    assert single or kind is not Nginx, "nginx cut no stream, so the way back was not tried"


def _copy(client, x):
    np.testing.assert_array_equal(client.pad(x, [(0, 0)]), x)


def _calls_cut_short(server):
    metrics = Scrape(server.addresses["metrics_listen"])
    assert metrics.total("opwire_calls_total", code="OK")
    return metrics.total("opwire_calls_total", code="CANCELLED")


def _check_large_calls(proxy):
    frames = np.random.default_rng(0).integers(0, 256, (16, 1080, 1920, 3), np.uint8)
    with proxy.client(token("ann")) as client, ThreadPoolExecutor(4) as threads:
        graph = client.graph()
        planar = graph.run(graph.relayout(frames, "NHWC", "NCHW"))
        assert np.array_equal(planar, frames.transpose(0, 3, 1, 2))
        list(threads.map(lambda x: _copy(client, x), [_SMALL, _UNARY, _STREAMED] * 8))
    with proxy.client("unknown") as stranger, pytest.raises(opwire.Unauthenticated):
        _copy(stranger, _UNARY)  # It is refused while the client is still sending.


def _check_long_calls(server, proxies):
    """Through each proxy a unary and a streamed call wait for the device, and one for memory."""
    with contextlib.ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(4 * len(proxies)))
        anns = [stack.enter_context(proxy.client(token("ann"))) for proxy in proxies]
        cats = [stack.enter_context(proxy.client(token("cat"))) for proxy in proxies]
        tensors = [ann.put(_UNARY) for ann in anns]
        turnstile = stack.enter_context(_holding_the_device(server))
        calls = [threads.submit(_copy, ann, x) for ann in anns for x in (_SMALL, _STREAMED)]
        most_of_the_quota = np.ones(8 << 20, np.uint8)
        calls.append(threads.submit(_copy, cats[0], most_of_the_quota))
        wait_until(lambda: cats[0].info().running_calls)
        calls += [threads.submit(_copy, cat, most_of_the_quota) for cat in cats]
        wait_until(lambda: cats[0].info().waiting_calls == len(cats))
        end, short_calls = time.monotonic() + _LONG_SECONDS, 0
        # nginx closes a client's connection after 1000 calls.
        while time.monotonic() < end or short_calls <= 1000:
            assert all(ann.info().stored_tensors == len(tensors) for ann in anns)
            short_calls += 1
            time.sleep(0.05)
        assert not any(call.done() for call in calls), [call for call in calls if call.done()]
        turnstile.open.set()
        for call in calls:
            call.result()
        assert all(np.array_equal(tensor.numpy(), _UNARY) for tensor in tensors)


@contextlib.contextmanager
def _holding_the_device(server):
    turnstile = Turnstile(server)
    try:
        yield turnstile
    finally:
        turnstile.open.set()


def _check_mistakes(server):
    with _holding_the_device(server):
        for kind, changes, x, error, words in _MISTAKES:
            with (
                kind(server.address, changes) as proxy,
                proxy.client(token("ann")) as client,
                pytest.raises(error, match=words),
            ):
                _copy(client, x)


def _check_a_missing_server():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        for kind, status in (Nginx, 502), (Haproxy, 503):
            with (
                kind(f"127.0.0.1:{not_listening.getsockname()[1]}") as proxy,
                proxy.client("") as client,
                pytest.raises(opwire.Unavailable, match=f"HTTP {status}.*`opwire-server` runs"),
            ):
                client.info()
