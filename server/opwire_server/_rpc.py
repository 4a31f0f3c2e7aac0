"""What happens around every RPC: identifying the caller, reporting failures, observing."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import grpc

from opwire._wire import status
from opwire._wire.status import Reason
from opwire_kernels.errors import KernelError
from opwire_server._access import Access
from opwire_server._calls import Call
from opwire_server._errors import CallError, from_kernel
from opwire_server._logs import log_call
from opwire_server._metrics import Metrics
from opwire_server._pipeline import Pipeline

# (call, request, context) -> response. A stream's body uses the context to read and write.
Body: TypeAlias = Callable[[Call, Any, Any], Awaitable[Any]]
Handler: TypeAlias = Callable[[Any, Any], Awaitable[Any]]

# The text travels twice, in trailers of which gRPC accepts 8 KiB.
_MAX_MESSAGE_LENGTH = 1500
_log = logging.getLogger("opwire.server")


class Rpcs:
    def __init__(self, pipeline: Pipeline, access: Access, metrics: Metrics) -> None:
        self._pipeline = pipeline
        self._access = access
        self._metrics = metrics

    def handler(self, method: str, body: Body, *, routine: bool = False) -> Handler:
        """A `routine` method is logged only at debug level, unless it fails."""

        async def handle(request: Any, context: Any) -> Any:
            remaining = context.time_remaining()
            call = Call(method, None if remaining is None else time.monotonic() + remaining)
            try:
                self._pipeline.begin(call, self._access.identify(context))
                return await body(call, request, context)
            except asyncio.CancelledError:
                expired = call.deadline is not None and time.monotonic() >= call.deadline
                call.code = "DEADLINE_EXCEEDED" if expired else "CANCELLED"
                raise
            except Exception as error:
                self._record_failure(call, error)
            finally:
                self._pipeline.end(call)
                self._metrics.record(call)
                log_call(call, routine=routine)
            reason, message = Reason[call.reason], f"{call.error} (call {call.id})"
            trailers = status.trailers(reason, message, call.id)
            return await context.abort(reason.code, message, trailers)

        return handle

    def interceptors(self) -> list[Any]:
        return [_TokenCheck(self, self._access)] if self._access.tenants else []

    def _record_failure(self, call: Call, error: Exception) -> None:
        if isinstance(error, KernelError):
            error = from_kernel(error, call.operator)
        if not isinstance(error, CallError):
            _log.error("call %s failed", call.id, exc_info=error)
            error = CallError(Reason.INTERNAL, "the server failed; its log has the details")
        if error.reason is Reason.DEVICE_FAULT:
            self._pipeline.on_fault(str(error))
        call.code, call.reason = error.reason.code.name, error.reason.name
        call.error = str(error).encode("ascii", "backslashreplace").decode()[:_MAX_MESSAGE_LENGTH]


class _TokenCheck(grpc.aio.ServerInterceptor):
    """Turns strangers away before a body is read, from every service but health."""

    def __init__(self, rpcs: Rpcs, access: Access) -> None:
        self._rpcs = rpcs
        self._access = access

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        if not handler_call_details.method.startswith("/grpc.health.v1.Health/"):
            try:
                self._access.check_token(handler_call_details.invocation_metadata)
            except CallError as refusal:
                return self._refusing(str(refusal))
        return await continuation(handler_call_details)

    def _refusing(self, message: str) -> Any:
        async def refuse(call: Call, request: Any, context: Any) -> None:
            raise CallError(Reason.BAD_CREDENTIALS, message)

        # A streaming handler for any method: gRPC would buffer a unary one's request first.
        return grpc.stream_stream_rpc_method_handler(self._rpcs.handler("refused", refuse))
