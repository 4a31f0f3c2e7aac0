"""Authenticates and counts every RPC on the main port, before gRPC reads its body."""

import asyncio
import collections
import inspect
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from opwire._wire.framing import ADMIN_SERVICE
from opwire._wire.status import Reason
from opwire_server._auth.access import Access, Caller
from opwire_server._errors import CallError, malformed
from opwire_server._frontend import ports

# For each tenant. It is twice the limit on calls, so that a busy tenant can still renew its leases.
MAX_OPEN_RPCS = 512
# Administration is counted apart, so that it gets through when a tenant or the whole port is full.
MAX_OPEN_ADMIN_RPCS = 16  # For each tenant.
SPARE_RPCS = 1024  # Added to the port's limit, for admin RPCs and for RPCs that are being refused.

_HEALTH = "/grpc.health.v1.Health/"
_ADMIN = f"/{ADMIN_SERVICE}/"


class _OpenRpcs:
    def __init__(self, most_for_each: int, most: int) -> None:
        self._most_for_each = most_for_each
        self._most = most
        self._total = 0
        # By tenant. Health checks have no tenant, and are counted by method.
        self._counts: collections.Counter[str] = collections.Counter()

    def enter(self, caller: str, refusal: Reason) -> None:
        """Counts the current RPC until it ends, or raises."""
        if self._counts[caller] >= self._most_for_each:
            raise CallError(refusal, f"{caller} has {self._most_for_each} RPCs open, the limit")
        if self._total >= self._most:
            raise CallError(refusal, f"the server has {self._most} RPCs open, the limit")
        self._counts[caller] += 1
        self._total += 1
        when_rpc_ends(lambda: self._leave(caller))

    def _leave(self, caller: str) -> None:
        self._total -= 1
        self._counts[caller] -= 1
        if not self._counts[caller]:
            del self._counts[caller]


class Gate(grpc.aio.ServerInterceptor):
    """Serves every method as if its request were a stream, which is the same on the wire.

    Otherwise gRPC would buffer a unary request from anyone, and wait for it for ever.
    """

    def __init__(
        self,
        access: Access,
        stall_limit: float,
        refuse: Callable[[CallError, Any], Awaitable[None]],
    ) -> None:
        self._access = access
        self._stall_limit = stall_limit
        self._refuse = refuse
        self._open = _OpenRpcs(MAX_OPEN_RPCS, ports.MAX_RPCS)
        self._open_admin = _OpenRpcs(MAX_OPEN_ADMIN_RPCS, SPARE_RPCS // 2)

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None:
            return None

        async def guarded(requests: Any, context: Any) -> Any:
            try:
                return await self._pass(handler_call_details.method, handler, requests, context)
            except grpc.aio.AbortError as abort:
                # gRPC keeps this error in a reference cycle, and its frames hold the request.
                frames = abort.__traceback__
                when_rpc_ends(lambda: traceback.clear_frames(frames))
                raise

        codec = handler.request_deserializer, handler.response_serializer
        if handler.response_streaming:
            return grpc.stream_stream_rpc_method_handler(guarded, *codec)
        return grpc.stream_unary_rpc_method_handler(guarded, *codec)

    async def _pass(self, method: str, handler: Any, request: Any, context: Any) -> Any:
        try:
            self._enter(method, context)
            if not handler.request_streaming:
                request = await self._read_request(context)
        except CallError as refusal:
            return await self._refuse(refusal, context)
        return await _serve(handler, request, context)

    def _enter(self, method: str, context: Any) -> None:
        if method.startswith(_HEALTH):
            # A balanced client takes any failure of its watch but UNIMPLEMENTED to mean that the
            # server is down.
            reason = Reason.UNKNOWN_FEATURE if method == f"{_HEALTH}Watch" else Reason.OVERLOADED
            self._open.enter(method, reason)
        else:
            rpcs = self._open_admin if method.startswith(_ADMIN) else self._open
            rpcs.enter(Caller(self._access, context).identify().name, Reason.OVERLOADED)

    async def _read_request(self, context: Any) -> Any:
        try:
            async with asyncio.timeout(self._stall_limit):
                request = await context.read()
        except TimeoutError:
            raise CallError(
                Reason.STALLED,
                f"the request did not arrive in {self._stall_limit:g} s (--stall-limit)",
            ) from None
        except DecodeError:
            raise malformed("the request is not a serialized message of this method") from None
        if request is grpc.aio.EOF:
            raise malformed("the call ended without a request")
        return request


def when_rpc_ends(callback: Callable[[], object]) -> None:
    """Calls back once the handler has returned, and the client has taken the reply or gone."""
    task = asyncio.current_task()
    assert task is not None
    task.add_done_callback(lambda _: callback())


async def _serve(handler: Any, request: Any, context: Any) -> Any:
    behaviour = (
        handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
    )
    outcome = behaviour(request, context)
    if not inspect.isasyncgen(outcome):
        return await outcome
    async for response in outcome:
        await context.write(response)
    return None
