"""gRPC's standard health service, on the main port and on a port for probes."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_health.v1.health import HealthServicer

from opwire._wire.framing import SERVICE
from opwire_server._ports import bind
from opwire_server._values import Address

# Serving from the first moment until the device breaks: while starting and draining too.
LIVENESS = "liveness"

_MAX_NAME_LENGTH = 128
_Response = health_pb2.HealthCheckResponse


class Health:
    """Unlike the stock asyncio servicer it ends its watches, which would hold up a shutdown."""

    def __init__(self) -> None:
        self._statuses: dict[str, int] = {}
        self._changed = asyncio.Event()
        self._closed = False
        self._probes = HealthServicer()
        self._probe_server: grpc.Server | None = None
        self.set(ready=False, alive=True)

    @property
    def ready(self) -> bool:
        return bool(self._statuses[""] == _Response.SERVING)

    def set(self, *, ready: bool, alive: bool) -> None:
        for service, good in (("", ready), (SERVICE, ready), (LIVENESS, alive)):
            self._statuses[service] = _Response.SERVING if good else _Response.NOT_SERVING
            self._probes.set(service, self._statuses[service])
        self._announce()

    def add_to(self, server: grpc.aio.Server) -> None:
        codec = _read_service, _Response.SerializeToString
        methods: dict[str, Any] = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check, *codec),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, *codec),
        }
        handler = grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)
        server.add_generic_rpc_handlers([handler])

    def serve_probes(self, address: Address) -> Address:
        """On threads of its own, so that neither load nor a full main port delays an answer."""
        server = grpc.server(
            ThreadPoolExecutor(2, "opwire-probes"),
            options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 1024)],
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._probes, server)
        bound = bind(server, address, "--health-listen")
        server.start()
        self._probe_server = server
        return bound

    def end_watches(self) -> None:
        self._closed = True
        self._announce()

    def stop_probes(self) -> None:
        if self._probe_server is not None:
            self._probe_server.stop(None).wait()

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


def _read_service(request: bytes) -> str:
    """Anyone may watch, so a watch keeps little of what it was sent."""
    return str(health_pb2.HealthCheckRequest.FromString(request).service[:_MAX_NAME_LENGTH])
