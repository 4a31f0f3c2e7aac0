"""The gRPC channels of one client in one process."""

import contextlib
import functools
import importlib
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from opwire import _errors as errors
from opwire._transport import forks
from opwire._transport.endpoint import Endpoint
from opwire._transport.lanes import SMALL_BYTES, Lane
from opwire._wire.framing import SERVICE

# Streamed calls are spread over this many connections. On a shared one an upload starves, because
# its flow-control credit queues behind other calls' results.
_MAX_CONNECTIONS = 8
_OPTIONS = {
    # A forked child must not pick up its parent's connections.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 15_000,
    "grpc.http2.ping_timeout_ms": 15_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.min_reconnect_backoff_ms": 5000,  # Despite its name, the time limit of one attempt.
}
_BALANCED_OPTIONS = {
    "grpc.service_config": json.dumps(
        {"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}
    ),
    "grpc.dns_min_time_between_resolutions_ms": 1000,
}


class Lanes:
    """The held streams to one address. They outlast its stubs, so they remember past failures."""

    def __init__(self, stub: Callable[[], "Stub"]) -> None:
        connect = functools.partial(_hold_stream, stub)
        self.all = Lane(connect, one_at_a_time=False), Lane(connect, one_at_a_time=True)

    def choose(self, nbytes: int) -> Lane:
        """Picks the lane by the size of the call's request or reply, whichever is larger."""
        return self.all[nbytes > SMALL_BYTES]


class Stub:
    """The channels to one address. Its methods take and return serialized messages."""

    def __init__(self, endpoint: Endpoint, replica: str | None, lanes: Lanes) -> None:
        self.lanes = lanes
        self.address = replica or endpoint.target
        self.metadata = endpoint.metadata
        self._open = functools.partial(_open, endpoint, replica)
        first = self._open()
        self.unary: Any = functools.cache(first.unary_unary)
        self.stream_stream: Any = first.stream_stream
        self._streams = {first: 0}  # How many are in flight on each channel.
        # A balanced channel has a connection to every replica already.
        self._max_channels = 1 if endpoint.balanced and replica is None else _MAX_CONNECTIONS
        self._lock = threading.RLock()
        # The RPCs in flight. A held stream maps to the function that ends it, and others to None.
        self._calls: dict[object, Callable[[], None] | None] = {}
        self.retired = False
        _live_stubs.add(self)

    def enter(self, call: object, wind_down: Callable[[], None] | None) -> None:
        self._calls[call] = wind_down

    def leave(self, call: object) -> None:
        self._calls.pop(call, None)
        if self.retired and not self._calls:
            self.close()

    def abandon(self, call: object) -> None:
        """Ends a blocking unary call. gRPC can do that only by closing its channel.

        New calls get a new stub, and this one closes as soon as its other calls have ended.
        """
        self.retired = True
        for wind_down in filter(None, list(self._calls.values())):
            wind_down()
        self.leave(call)

    @contextlib.contextmanager
    def stream(self) -> Iterator[Any]:
        """Yields the ExecuteStream method of the connection with the fewest streams."""
        with self._lock:
            channel = min(self._streams, key=self._streams.__getitem__)
            if self._streams[channel] and len(self._streams) < self._max_channels:
                channel = self._open()
            self._streams[channel] = self._streams.get(channel, 0) + 1
        try:
            yield channel.stream_stream(f"/{SERVICE}/ExecuteStream")
        finally:
            with self._lock:
                self._streams[channel] -= 1

    def close(self) -> None:
        for channel in list(self._streams):
            channel.close()


class Channels:
    """A stub for each replica, by its address. None stands for the address that the user gave."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._stubs: dict[str | None, Stub] = {}
        self._lanes: dict[str | None, Lanes] = {}
        self._lock = threading.RLock()  # A user's `__del__` can close at any point.
        self._closed = False

    def stub(self, replica: str | None) -> Stub:
        with self._lock:
            if self._closed:
                raise errors.Error("the client is closed")
            if replica not in self._stubs or self._stubs[replica].retired:
                self._stubs[replica] = Stub(self.endpoint, replica, self.lanes(replica))
            return self._stubs[replica]

    def lanes(self, replica: str | None) -> Lanes:
        """Takes no lock and does not touch gRPC, so the main thread may call it."""
        if (lanes := self._lanes.get(replica)) is None:
            lanes = self._lanes.setdefault(replica, Lanes(functools.partial(self.stub, replica)))
        return lanes

    def is_stream_thread(self) -> bool:
        return any(lane.is_own_thread() for lane in self._every_lane())

    def close_lanes(self, *, abort: bool) -> None:
        for lane in self._every_lane():
            lane.close(abort=abort)

    def _every_lane(self) -> list[Lane]:
        return [lane for lanes in list(self._lanes.values()) for lane in lanes.all]

    def reconnect(self, replica: str | None) -> None:
        """Drops a stub, so that the next call makes a new channel.

        A channel that failed waits before it tries again: up to two minutes for a DNS lookup. A new
        one finds a restarted server at once, and picks only replicas that answer now.
        """
        with self._lock:
            self._stubs.pop(replica, None)  # gRPC closes it after its last call.

    def close(self) -> None:
        with self._lock:
            self._closed = True
            stubs, self._stubs = self._stubs, {}
        self.close_lanes(abort=True)
        for stub in stubs.values():
            stub.close()


class InGrpc:
    """Surrounds one RPC: holds back forks, keeps the stub open, and translates gRPC's errors."""

    def __init__(self, stub: Stub, wind_down: Callable[[], None] | None = None) -> None:
        self._stub = stub
        self._wind_down = wind_down

    def __enter__(self) -> object:
        forks.enter(self, self._wind_down)
        self._stub.enter(self, self._wind_down)
        return self

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        try:
            self._stub.leave(self)
        finally:
            forks.leave(self)
        if isinstance(failure, grpc.RpcError):
            # The failure is gRPC's call object, and its traceback leads back to it. That cycle
            # would keep our callers' remote tensors alive.
            raise errors.from_grpc(failure, self._stub.address) from failure.with_traceback(None)
        if isinstance(failure, grpc.FutureCancelledError):
            raise errors.Error("the call was cancelled") from failure
        if isinstance(failure, ValueError) and "Cannot invoke RPC" in str(failure):
            raise errors.Unavailable("the connection was closed as the call began") from failure


@contextlib.contextmanager
def _hold_stream(
    get_stub: Callable[[], Stub],
    requests: Iterator[bytes],
    on_message: Callable[[bytes], object],
    wind_down: Callable[[], None],
) -> Iterator[Any]:
    stub = get_stub()
    with InGrpc(stub, wind_down):
        method = stub.stream_stream(f"/{SERVICE}/ExecuteMany", response_deserializer=on_message)
        yield method(requests, metadata=stub.metadata)


def _open(endpoint: Endpoint, replica: str | None) -> grpc.Channel:
    _cooperate_with_gevent()
    options: dict[str, Any] = dict(_OPTIONS)
    if endpoint.balanced and replica is None:
        options |= _BALANCED_OPTIONS
    if endpoint.local:
        options["grpc.enable_http_proxy"] = 0
    target = replica or endpoint.target
    if endpoint.pems is None:
        return grpc.insecure_channel(target, list(options.items()))
    # A replica is reached by its IP address, but its certificate has the service's name.
    options["grpc.default_authority"] = endpoint.server_name
    credentials = grpc.ssl_channel_credentials(*endpoint.pems)
    return grpc.secure_channel(target, credentials, list(options.items()))


def _cooperate_with_gevent() -> None:
    """Without this, a greenlet that waits in gRPC blocks all others, even the one that uploads."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and monkey.is_module_patched("threading"):
        importlib.import_module("grpc.experimental.gevent").init_gevent()


# A forked child keeps the channels that it inherits for good: closing one would hurt its parent.
_live_stubs: weakref.WeakSet[Stub] = weakref.WeakSet()
_inherited_stubs: list[Stub] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited_stubs.extend(_live_stubs))
