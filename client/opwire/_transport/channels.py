"""The gRPC channels of one client in one process."""

import contextlib
import functools
import importlib
import json
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import grpc

from opwire._errors import Error
from opwire._transport.endpoint import Endpoint
from opwire._wire.framing import SERVICE

# On a shared connection an upload starves: its flow-control credit queues behind others' results.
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


class Stub:
    """The way to one address. Its methods take and give serialized messages."""

    def __init__(self, endpoint: Endpoint, replica: str | None) -> None:
        self.address = replica or endpoint.target
        self.metadata = endpoint.metadata
        self._open = functools.partial(_open, endpoint, replica)
        first = self._open()
        self.unary: Any = functools.cache(first.unary_unary)
        self._streams = {first: 0}  # How many are in flight on each channel.
        # A balanced channel has a connection to every replica already.
        self._max_channels = 1 if endpoint.balanced and replica is None else _MAX_CONNECTIONS
        self._lock = threading.RLock()
        self._calls: set[object] = set()  # Those in flight that somebody waits for.
        self.retired = False
        _live_stubs.add(self)

    def enter(self, call: object) -> None:
        self._calls.add(call)

    def leave(self, call: object) -> None:
        self._calls.discard(call)
        if self.retired and not self._calls:
            self.close()

    def abandon(self, call: object) -> None:
        """Ends a blocking unary call, for which gRPC has no way but to close its channel.

        New calls get a new stub, and this one closes as soon as its other calls have ended.
        """
        self.retired = True
        self.leave(call)

    @contextlib.contextmanager
    def stream(self) -> Iterator[Any]:
        """ExecuteStream, on the connection with the fewest others."""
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
    """A replica is named by its own address; None is the client's address, as it was given."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._stubs: dict[str | None, Stub] = {}
        self._lock = threading.RLock()  # A user's `__del__` can close at any point.
        self._closed = False

    def stub(self, replica: str | None) -> Stub:
        with self._lock:
            if self._closed:
                raise Error("the client is closed")
            if replica not in self._stubs or self._stubs[replica].retired:
                self._stubs[replica] = Stub(self.endpoint, replica)
            return self._stubs[replica]

    def reconnect(self, replica: str | None) -> None:
        """A channel that failed sits out back-offs, of up to two minutes for a name's lookup.

        A new one finds a restarted server at once, and picks only replicas that answer now.
        """
        with self._lock:
            self._stubs.pop(replica, None)  # gRPC closes it after its last call.

    def close(self) -> None:
        with self._lock:
            self._closed = True
            stubs, self._stubs = self._stubs, {}
        for stub in stubs.values():
            stub.close()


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
    """Otherwise a greenlet that waits in gRPC stops all others, the one that uploads included."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and monkey.is_module_patched("threading"):
        importlib.import_module("grpc.experimental.gevent").init_gevent()


# A forked child keeps the channels that it inherits for good: closing one would hurt its parent.
_live_stubs: weakref.WeakSet[Stub] = weakref.WeakSet()
_inherited_stubs: list[Stub] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited_stubs.extend(_live_stubs))
