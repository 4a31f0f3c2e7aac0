"""What every RPC of every service passes before gRPC reads its body."""

import asyncio
import collections
import inspect
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from opwire._wire.status import Reason
from opwire_server._auth.access import Access, Caller
from opwire_server._errors import CallError, malformed

# Twice the calls that may bring work, so that a busy tenant can still renew its leases.
MAX_OPEN_RPCS = 512

_HEALTH = "/grpc.health.v1.Health/"


class Gate(grpc.aio.ServerInterceptor):
    """Serves every method as if its request were a stream, which is the same on the wire.

    gRPC would buffer a unary request from anyone, and wait for it for ever.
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
        # By tenant, or for health, which needs none, by method.
        self._open: collections.Counter[str] = collections.Counter()

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None:
            return None

        async def guarded(requests: Any, context: Any) -> Any:
            try:
                return await self._pass(handler_call_details.method, handler, requests, context)
            except grpc.aio.AbortError as abort:
                # gRPC keeps it in a cycle, and through its frames the request.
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
        caller = (
            method if method.startswith(_HEALTH) else Caller(self._access, context).identify().name
        )
        if self._open[caller] >= MAX_OPEN_RPCS:
            # A balanced client takes any other failure of its watch to mean that we are down.
            reason = Reason.UNKNOWN_FEATURE if method == f"{_HEALTH}Watch" else Reason.OVERLOADED
            raise CallError(reason, f"{caller} has {MAX_OPEN_RPCS} RPCs open, the limit")
        self._open[caller] += 1
        when_rpc_ends(lambda: self._leave(caller))

    def _leave(self, caller: str) -> None:
        self._open[caller] -= 1
        if not self._open[caller]:
            del self._open[caller]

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
    """That is after its handler has returned, and its client has taken the reply or gone."""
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
