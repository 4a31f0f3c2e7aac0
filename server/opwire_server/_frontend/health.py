"""gRPC's standard health service, on the main port and on a port for probes."""

import asyncio
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_health.v1.health import HealthServicer

from opwire._wire.framing import SERVICE
from opwire_server._config.values import Address
from opwire_server._frontend.ports import bind

# This service is SERVING even during start-up and draining, unless the server is broken or its
# event loop is stuck.
LIVENESS = "liveness"

_MAX_NAME_LENGTH = 128
_Response = health_pb2.HealthCheckResponse


class Health:
    """Replaces gRPC's own asyncio servicer, whose watches never end and would delay a shutdown."""

    def __init__(self) -> None:
        self._statuses: dict[str, int] = {}
        self._changed = asyncio.Event()
        self._closed = False
        self.probes = Probes()
        self.set(ready=False, alive=True)

    @property
    def ready(self) -> bool:
        return bool(self._statuses[""] == _Response.SERVING)

    def set(self, *, ready: bool, alive: bool) -> None:
        for service, good in (("", ready), (SERVICE, ready), (LIVENESS, alive)):
            self._statuses[service] = _Response.SERVING if good else _Response.NOT_SERVING
        self.probes.set_statuses(self._statuses.copy())
        self._announce()

    def add_to(self, server: grpc.aio.Server) -> None:
        codec = _read_service, _Response.SerializeToString
        methods: dict[str, Any] = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check, *codec),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, *codec),
        }
        handler = grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)
        server.add_generic_rpc_handlers([handler])

    def end_watches(self) -> None:
        self._closed = True
        self._announce()

    async def _check(self, service: str, context: Any) -> Any:
        if service not in self._statuses:
            await context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
        return _Response(status=self._statuses[service])

    async def _watch(self, service: str, context: Any) -> AsyncIterator[Any]:
        reported = None
        while True:
            changed = self._changed
            status = self._statuses.get(service, _Response.SERVICE_UNKNOWN)
            if status != reported:
                yield _Response(status=(reported := status))
            if self._closed:
                return
            await changed.wait()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class Probes(HealthServicer):  # type: ignore[misc]
    """Health on the probe port. It has its own threads, so that load cannot delay it."""

    def __init__(self) -> None:
        super().__init__()
        self._statuses: dict[str, int] = {}
        self._told: dict[str, int] = {}
        self._stuck = False
        self._changed = threading.Event()
        self._server: grpc.Server | None = None

    def set_statuses(self, statuses: dict[str, int]) -> None:
        self._statuses = statuses
        self._changed.set()

    def set_stuck(self, stuck: bool) -> None:
        """While the event loop is stuck, no service is serving."""
        self._stuck = stuck
        self._changed.set()

    def serve(self, address: Address) -> tuple[Address, threading.Thread]:
        server = grpc.server(
            ThreadPoolExecutor(2, "opwire-probes"),
            options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 1024)],
        )
        health_pb2_grpc.add_HealthServicer_to_server(self, server)
        bound = bind(server, address, "--health-listen")
        self._tell_watchers()
        server.start()
        self._server = server
        thread = threading.Thread(target=self._follow, name="opwire-watches", daemon=True)
        thread.start()
        return bound, thread

    def stop(self) -> None:
        server, self._server = self._server, None
        self._changed.set()
        if server is not None:
            server.stop(None).wait()

    def Check(self, request: Any, context: Any) -> Any:  # noqa: N802 - gRPC's name
        """Reads our own statuses, since the base class's are updated a moment later."""
        if request.service not in self._statuses:
            context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
        return _Response(status=self._status(request.service))

    def _status(self, service: str) -> int:
        return int(_Response.NOT_SERVING if self._stuck else self._statuses[service])

    def _follow(self) -> None:
        """Sends changes to watchers, on its own thread, since each send waits for the reader."""
        while self._server is not None:
            self._changed.wait()
            self._changed.clear()
            self._tell_watchers()

    def _tell_watchers(self) -> None:
        for service in self._statuses:
            if (status := self._status(service)) != self._told.get(service):
                self._told[service] = status
                self.set(service, status)


def _read_service(request: bytes) -> str:
    """Returns the service's name, cut short: anyone may watch, so a watch must hold little."""
    return str(health_pb2.HealthCheckRequest.FromString(request).service[:_MAX_NAME_LENGTH])
