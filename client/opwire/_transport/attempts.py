"""One call's deadline, its retries and its cancellation."""

import contextlib
import copy
import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from google.protobuf.message import Message

from opwire import _errors as errors
from opwire._errors import Unsent
from opwire._transport import headers
from opwire._transport.channels import InGrpc, Stub
from opwire._transport.held_stream import HeldCall
from opwire._transport.threads import SIGNAL_CHECK_SECONDS, in_background
from opwire._wire import messages
from opwire._wire.framing import SERVICE, Parts
from opwire._wire.status import Reason
from opwire._wire.tensors import Array

_Reply = TypeVar("_Reply", bound=Message)

_EXECUTE = f"/{SERVICE}/Execute"
# After these refusals the server has done nothing. A call with no timeout retries for this long.
_PATIENCE_SECONDS = {Reason.OVERLOADED.name: 30.0, Reason.NOT_READY.name: 180.0}
_GRPC_OVERLOADED = "Concurrent RPC limit exceeded!"
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
_LONGEST_TIMEOUT_SECONDS = 1e8  # gRPC's clock overflows on far larger ones.
# An attempt with less time might report the timeout, in place of why it cannot connect.
_SECONDS_TO_CONNECT = 0.25
_log = logging.getLogger("opwire.client")


class Attempts:
    def __init__(
        self, timeout: float | None, *, often_cancelled: bool = False, wants_report: bool = False
    ) -> None:
        """With `often_cancelled`, each RPC costs more CPU time, and cancelling it costs less."""
        # A failed first attempt on a held stream, which `execute` picks up.
        self.held: HeldCall | None = None
        self._start = self._attempt_start = time.monotonic()
        self._headers = headers.for_call(wants_report=wants_report)
        self._wants_report = wants_report
        # The report of the attempt that succeeded.
        self._server_report: messages.CallReport | None = None
        self._timeout = timeout and min(timeout, _LONGEST_TIMEOUT_SECONDS)
        self._pause = _FIRST_PAUSE_SECONDS
        self._spent: set[str] = set()
        self._said: errors.Error | None = None  # The last error that a server gave this call.
        self._first_retry: float | None = None
        self._often_cancelled = often_cancelled
        self._cancelled = False
        self._stop: Callable[[], object] | None = None  # Ends what the call is waiting for.

    @property
    def remaining(self) -> float | None:
        return self._timeout and max(0.0, self._start + self._timeout - time.monotonic())

    def cancel(self) -> None:
        """Ends the call from another thread. Takes no lock, so the main thread may call it."""
        self._cancelled = True
        if (stop := self._stop) is not None:
            in_background(stop)

    def check_cancelled(self) -> None:
        if self._cancelled:
            raise errors.Error("the call was cancelled")

    def once(self, remedy: str) -> bool:
        """True only the first time for each name, so that each remedy is tried once."""
        fresh = remedy not in self._spent
        self._spent.add(remedy)
        return fresh

    def pause_for_retry(self, error: errors.Error, *, outlast_restart: bool = False) -> bool:
        """Waits before the next attempt, or returns False if there should be none."""
        if error.reason:
            # Keep a copy: the original's traceback would make a reference cycle.
            self._said = copy.copy(error)
        pause = self._pause * random.uniform(0.5, 1.5)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        reason = Reason.OVERLOADED.name if str(error) == _GRPC_OVERLOADED else error.reason
        if reason in _PATIENCE_SECONDS:
            patience = self._timeout or _PATIENCE_SECONDS[reason]
        elif outlast_restart and error._unsent is Unsent.NOT_READY:
            patience = self._timeout or _PATIENCE_SECONDS[Reason.NOT_READY.name]
        elif outlast_restart and self._timeout and self._timeout > 2 * _SECONDS_TO_CONNECT:
            patience = self._timeout - _SECONDS_TO_CONNECT
            if pause > _SECONDS_TO_CONNECT and self.once("warn"):  # The address may be wrong.
                _log.warning("opwire: trying for up to %g s: %s", self._timeout, error)
        elif isinstance(error, errors.Unavailable) and self.once("lost"):
            # Only once: this call may be what killed the server.
            patience = self._timeout or float("inf")
        else:
            return False
        now = time.monotonic()
        self._first_retry = self._first_retry or now
        # Time that a call waited before its first retry counts only if it has a timeout.
        if now + pause >= (self._start if self._timeout else self._first_retry) + patience:
            return False
        self._sleep(pause)
        self._attempt_start = time.monotonic()
        return True

    def note_success(
        self, response: messages.ExecuteResponse, input_bytes: int, results: list[Array]
    ) -> None:
        if self._wants_report:  # An older server's report is empty, so count the bytes here.
            self._server_report = report = response.report
            report.input_bytes = input_bytes
            report.result_bytes = sum(array.nbytes for array in results)

    def explain(self, error: errors.Error) -> None:
        """Adds the server's earlier error to a final one that would hide the real cause."""
        if error.reason or (said := self._said) is None:
            return
        if isinstance(error, errors.DeadlineExceeded):
            error.args = (f"{error}. Before that, the server said: {said}",)
        elif isinstance(error, errors.Unavailable):
            error.args = (f"the server said: {said}. After that, it could not be reached",)
            error.reason, error.call_id = said.reason, said.call_id

    def ask(self, stub: Stub, method: str, request: Message, reply: type[_Reply]) -> _Reply:
        """One attempt at a method of the opwire service."""
        return reply.FromString(
            self.unary(stub, f"/{SERVICE}/{method}", request.SerializeToString())
        )

    def execute(self, stub: Stub, request: Parts, reply_bytes: int) -> bytes | memoryview:
        """One attempt at an ExecuteRequest: on a held stream if it can, or else with Execute."""
        call, self.held = self.held, None
        # After a lost attempt, avoid the stream: it may have been the cause.
        if call is None and "lost" not in self._spent:
            call = self._try_held(stub, request, max(sum(map(len, request)), reply_bytes))
        if call is not None:
            if call.reply is not None:
                return call.reply
            if call.error is not None:
                raise cast(errors.Error, call.take_error())
            if call.may_have_run:
                self.once("lost")
        return self.unary(stub, _EXECUTE, b"".join(request))

    def new_held_call(self, request: Parts, wake: Callable[[], object]) -> HeldCall:
        deadline = self._timeout and self._start + self._timeout
        urgent = self._first_retry is not None
        return HeldCall(request, self._headers.held_fields, deadline, wake, urgent=urgent)

    def wait_for_reply(self, call: HeldCall, answered: "threading.Lock", address: str) -> None:
        while not call.done:
            remaining = self.remaining
            if remaining == 0:
                raise self.expire(call, address)
            self.check_cancelled()
            answered.acquire(True, min(remaining or SIGNAL_CHECK_SECONDS, SIGNAL_CHECK_SECONDS))

    def expire(self, call: HeldCall, address: str) -> errors.Error:
        call.cancelled = True  # The server need not be told: it has the deadline too.
        return errors.timed_out(address)

    def _try_held(self, stub: Stub, request: Parts, nbytes: int) -> HeldCall | None:
        self.check_cancelled()
        answered = threading.Lock()
        answered.acquire()
        call = self.new_held_call(request, answered.release)
        if not stub.lanes.choose(nbytes).submit(call):
            return None
        try:
            self._wait_for(call.cancel)
            self.wait_for_reply(call, answered, stub.address)
        finally:
            self._stop = None
            call.cancel()  # Does nothing to a call that has ended.
        self.check_cancelled()
        return call

    def unary(self, stub: Stub, path: str, request: bytes) -> bytes:
        method, metadata = stub.unary(path), self._metadata(stub)
        with _InGrpc(self, stub) as token:
            if self._often_cancelled:
                future = method.future(request, timeout=self.remaining, metadata=metadata)
                self._wait_for(future.cancel)
                return cast(bytes, future.result())
            self._wait_for(lambda: stub.abandon(token))
            self.check_cancelled()
            return cast(bytes, method(request, timeout=self.remaining, metadata=metadata))

    @contextlib.contextmanager
    def stream(self, stub: Stub, requests: Iterator[bytes]) -> Iterator[Any]:
        """Yields gRPC's call, which is an iterator of replies."""
        with _InGrpc(self, stub), stub.stream() as method:
            call = method(requests, timeout=self.remaining, metadata=self._metadata(stub))
            try:
                self._wait_for(call.cancel)
                yield call
            finally:
                call.cancel()  # Does nothing to a call that has ended.

    def _metadata(self, stub: Stub) -> tuple[tuple[str, str], ...]:
        return (*stub.metadata, *self._headers.metadata)

    def _wait_for(self, stop: Callable[[], object]) -> None:
        self._stop = stop
        if self._cancelled:
            stop()

    def _sleep(self, seconds: float) -> None:
        woken = threading.Event()
        self._wait_for(lambda: woken.set())
        woken.wait(seconds)
        self._stop = None
        self.check_cancelled()


class _InGrpc(InGrpc):
    """An InGrpc that `Attempts.cancel` can interrupt."""

    def __init__(self, attempts: Attempts, stub: Stub) -> None:
        super().__init__(stub)
        self._attempts = attempts

    def __enter__(self) -> object:
        self._attempts.check_cancelled()
        return super().__enter__()

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        self._attempts._stop = None
        super().__exit__(kind, failure, traceback)
