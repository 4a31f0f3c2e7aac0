"""One call's deadline, its retries and its cancellation."""

import contextlib
import random
import threading
import time
from collections.abc import Iterator
from typing import Any, TypeVar, cast

import grpc
from google.protobuf.message import Message

from opwire import _errors as errors
from opwire._channels import Stub
from opwire._forks import delaying_forks
from opwire._wire.framing import SERVICE
from opwire._wire.status import Reason

_Reply = TypeVar("_Reply", bound=Message)

# Refusals, after which the server has done nothing: how long a call with no timeout insists.
_PATIENCE_SECONDS = {Reason.OVERLOADED.name: 30.0, Reason.NOT_READY.name: 180.0}
_GRPC_OVERLOADED = "Concurrent RPC limit exceeded!"
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
_LONGEST_TIMEOUT_SECONDS = 1e8  # gRPC's clock overflows on far larger ones.


class Attempts:
    def __init__(self, timeout: float | None, *, cancellable: bool = False) -> None:
        self._start = time.monotonic()
        self._timeout = timeout and min(timeout, _LONGEST_TIMEOUT_SECONDS)
        self._pause = _FIRST_PAUSE_SECONDS
        self._spent: set[str] = set()
        self._cancelled = threading.Event() if cancellable else None
        self._active: Any = None

    @property
    def remaining(self) -> float | None:
        return self._timeout and max(0.0, self._start + self._timeout - time.monotonic())

    def cancel(self) -> None:
        """Ends the call from another thread."""
        assert self._cancelled is not None
        self._cancelled.set()
        if (active := self._active) is not None:
            active.cancel()

    def once(self, remedy: str) -> bool:
        """True the first time that a call asks for this remedy."""
        fresh = remedy not in self._spent
        self._spent.add(remedy)
        return fresh

    def pause_for_retry(self, error: errors.Error) -> bool:
        """Waits before the next attempt, or returns False if there should be none."""
        pause = self._pause * random.uniform(0.5, 1.5)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        reason = Reason.OVERLOADED.name if str(error) == _GRPC_OVERLOADED else error.reason
        if reason in _PATIENCE_SECONDS:
            patience = self._timeout or _PATIENCE_SECONDS[reason]
        elif isinstance(error, errors.Unavailable) and self.once("lost"):
            # Only once: this call may be what killed the server.
            patience = self._timeout or float("inf")
        else:
            return False
        in_time = time.monotonic() + pause < self._start + patience
        return in_time and not (self._cancelled or threading.Event()).wait(pause)

    def ask(self, stub: Stub, method: str, request: Message, reply: type[_Reply]) -> _Reply:
        """One attempt at a method of the opwire service."""
        return reply.FromString(
            self.unary(stub, f"/{SERVICE}/{method}", request.SerializeToString())
        )

    def unary(self, stub: Stub, path: str, request: bytes) -> bytes:
        method = stub.unary(path)
        with _translated(stub):
            if self._cancelled is None:  # A future costs a thread switch.
                reply = method(request, timeout=self.remaining, metadata=stub.metadata)
            else:
                future = method.future(request, timeout=self.remaining, metadata=stub.metadata)
                with self._watching(future):
                    reply = future.result()
        return cast(bytes, reply)

    @contextlib.contextmanager
    def stream(self, stub: Stub, requests: Iterator[bytes]) -> Iterator[Iterator[bytes]]:
        with _translated(stub), stub.stream() as method:
            call = method(requests, timeout=self.remaining, metadata=stub.metadata)
            with self._watching(call):
                yield call

    @contextlib.contextmanager
    def _watching(self, call: Any) -> Iterator[None]:
        self._active = call
        try:
            if self._cancelled is not None and self._cancelled.is_set():
                call.cancel()
            yield
        finally:
            self._active = None
            call.cancel()  # Does nothing to a call that has ended.


@contextlib.contextmanager
def _translated(stub: Stub) -> Iterator[None]:
    try:
        with delaying_forks():
            yield
    except grpc.RpcError as failure:
        # gRPC's call raises itself: a cycle that would keep our callers' remote tensors alive.
        raise errors.from_grpc(failure, stub.address) from failure.with_traceback(None)
    except grpc.FutureCancelledError as failure:
        raise errors.Unavailable("the call was cancelled") from failure
    except ValueError as failure:
        if "channel" not in str(failure).lower():  # gRPC's word on a channel closed meanwhile.
            raise
        raise errors.Error("the client is closed") from failure
