"""What happens around every call: identifying the caller, reporting failures, observing."""

import asyncio
import contextlib
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeAlias

import grpc

from opwire._wire import messages, status
from opwire._wire.framing import REPORT_HEADER
from opwire._wire.status import Reason
from opwire_kernels.errors import KernelError
from opwire_server._auth.access import Access, Caller
from opwire_server._errors import CallError, from_kernel
from opwire_server._frontend.gate import Gate, when_rpc_ends
from opwire_server._pipeline.calls import Call
from opwire_server._pipeline.pipeline import Pipeline
from opwire_server._telemetry.logs import log_calls
from opwire_server._telemetry.metrics import Metrics
from opwire_server._telemetry.reports import report_of
from opwire_server._telemetry.traces import Traces

# (call, request, context) -> response. A streaming method reads and writes through the context.
Body: TypeAlias = Callable[[Call, Any, Any], Awaitable[Any]]
Handler: TypeAlias = Callable[[Any, Any], Awaitable[Any]]

# An error's text travels twice in the trailers, and gRPC accepts only 8 KiB of those.
_MAX_MESSAGE_LENGTH = 1500
_FIRST_WRITE_SECONDS = 1.0
_log = logging.getLogger("opwire.server")


class Rpcs:
    def __init__(
        self, pipeline: Pipeline, access: Access, metrics: Metrics, traces: Traces | None
    ) -> None:
        self._pipeline = pipeline
        self._access = access
        self._metrics = metrics
        self._traces = traces
        self._unobserved: list[Call] = []
        self._gate = Gate(access, pipeline.settings.stall_limit, self.refuse)

    def handler(self, method: str, body: Body, *, routine: bool = False) -> Handler:
        async def handle(request: Any, context: Any) -> Any:
            remaining = context.time_remaining()
            deadline = None if remaining is None else time.monotonic() + remaining
            call = Call(method, deadline, routine)
            _read_headers(call, context)
            when_rpc_ends(call.release_messages)
            caller = Caller(self._access, context)
            response = await self.serve(call, caller, body, request, context)
            return await _abort(call, context) if call.reason else response

        return handle

    async def serve(
        self,
        call: Call,
        caller: Caller,
        body: Body,
        request: Any,
        context: Any,
    ) -> Any:
        """Every call of every front end passes through here. A failure sets `call.reason`."""
        call.peer, call.token = caller.peer, caller.token
        try:
            self._pipeline.begin(call, caller.identify())
            return await body(call, request, context)
        except asyncio.CancelledError as interruption:
            if call.cancellation and _take_back_cancellation():
                self._record_failure(call, CallError(Reason.CANCELLED, call.cancellation))
                traceback.clear_frames(interruption.__traceback__)
                return None
            expired = call.deadline is not None and time.monotonic() >= call.deadline
            call.code = "DEADLINE_EXCEEDED" if expired else "CANCELLED"
            raise
        except Exception as error:
            self._record_failure(call, error)
            # The frames may hold tensors, in a reference cycle.
            traceback.clear_frames(error.__traceback__)
            return None
        finally:
            self._pipeline.end(call)
            self._observe(call)

    def interceptors(self) -> list[Any]:
        return [self._gate]

    async def refuse(self, refusal: CallError, context: Any) -> None:
        """Ends an RPC with an error that belongs to no single call."""
        caller = Caller(self._access, context)
        call = Call("refused", peer=caller.peer, token=caller.token)
        _read_headers(call, context)
        with contextlib.suppress(CallError):
            call.account = self._pipeline.ledger.account(caller.identify())
        self._record_failure(call, refusal)
        self._observe(call)
        await _abort(call, context)

    def _observe(self, call: Call) -> None:
        """Logs and counts a call. Successful ones are batched, after their replies have left.

        A failed one is logged first, so that the id in its error always finds its line.
        """
        call.seconds = time.monotonic() - call.start
        call.slow = call.seconds > self._pipeline.settings.slow_call
        self._unobserved.append(call)
        if call.code != "OK":
            self._observe_all()
        elif len(self._unobserved) == 1:
            asyncio.get_running_loop().call_soon(self._observe_all)

    def _observe_all(self) -> None:
        calls, self._unobserved = self._unobserved, []
        self._metrics.record(calls)
        log_calls(calls)
        if self._traces:
            self._traces.record(calls)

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


def _take_back_cancellation() -> bool:
    """Undoes `Pipeline.cancel`, so that the task can answer. False if its client has left too."""
    task = asyncio.current_task()
    return task is not None and task.uncancel() == 0


async def write_first(write: Coroutine[Any, Any, object]) -> None:
    """Awaits an RPC's first write, and shields it from cancellation, as it carries the headers.

    If it were interrupted, gRPC would send the headers again with the error. That fails, and leaves
    the client waiting.
    """
    task = asyncio.create_task(write)
    # Marks a failure as seen, or asyncio would log it.
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=_FIRST_WRITE_SECONDS)
        raise


def _read_headers(call: Call, context: Any) -> None:
    for key, value in context.invocation_metadata() or ():
        if key == REPORT_HEADER:
            call.wants_report = value.lower() not in ("0", "false")
        elif key == "traceparent":
            call.traceparent = value
        elif key == "tracestate":  # It may come in several pieces.
            call.tracestate = f"{call.tracestate},{value}" if call.tracestate else value


def describe_failure(call: Call) -> messages.Failure:
    return messages.Failure(
        code=Reason[call.reason].code.value[0],
        message=f"{call.error} (call {call.id})",
        reason=call.reason,
        call_id=call.id,
    )


async def _abort(call: Call, context: Any) -> None:
    """Ends the RPC with the call's error. Always raises."""
    reason, message = Reason[call.reason], describe_failure(call).message
    # A report's nodes get the room that the text leaves.
    report = report_of(call, _MAX_MESSAGE_LENGTH - len(call.error)) if call.wants_report else None
    try:
        await context.abort(reason.code, message, status.trailers(reason, message, call.id, report))
    except grpc.aio.InternalError as error:
        raise asyncio.CancelledError from error  # The client has gone, which is no error of ours.
