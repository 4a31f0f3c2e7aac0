"""One ExecuteMany stream, and the calls on it.

A caller only appends to a queue and waits, so the main thread and an event loop can do it
themselves: Ctrl-C between any two of their steps leaves no lock held. Three other threads do the
rest: one of ours reads, one of gRPC's writes, and another of gRPC's hands the replies over.
"""

from __future__ import annotations

import _thread
import collections
import contextlib
import copy
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from opwire import _errors as errors
from opwire._wire import batches, messages
from opwire._wire.framing import MAX_MESSAGE_BYTES, Parts
from opwire._wire.status import Reason

# A proxy that waits for the whole of a request never lets the welcome through.
_WELCOME_SECONDS = 2.0


class HeldCall:
    """One call on a held stream. If it is `done` with no reply or error, it must use Execute."""

    __slots__ = (
        "cancelled",
        "deadline",
        "done",
        "error",
        "headers",
        "may_have_run",
        "number",
        "reply",
        "request",
        "stream",
        "urgent",
        "wake",
    )

    def __init__(
        self,
        request: Parts,
        headers: bytes,
        deadline: float | None,
        wake: Callable[[], object],
        *,
        urgent: bool,
    ) -> None:
        """`wake` is called once, on any thread. An `urgent` call goes to the front of the queue."""
        self.request = request
        self.headers = headers  # Further fields of its NumberedRequest.
        self.deadline = deadline
        self.wake = wake
        self.urgent = urgent
        self.stream: HeldStream | None = None
        self.number = 0  # It gets a number when it is sent.
        self.cancelled = self.done = self.may_have_run = False
        self.reply: memoryview | None = None
        self.error: errors.Error | None = None

    def finish(self) -> None:
        self.done = True
        self.wake()

    def cancel(self) -> None:
        was_wanted, self.cancelled = not self.cancelled, True
        if was_wanted and not self.done and (stream := self.stream) is not None:
            stream.cancel(self)

    def take_error(self) -> errors.Error | None:
        """Returns the error and forgets it. Once raised, its traceback would make a cycle."""
        error, self.error = self.error, None
        return error


class Owner(Protocol):
    """What a stream needs of its lane."""

    def connect(
        self, requests: Iterator[bytes], on_message: Callable[[bytes], object], stream: HeldStream
    ) -> contextlib.AbstractContextManager[Any]: ...
    def place(self, call: HeldCall) -> None: ...
    def welcomed(self, stream: HeldStream) -> None: ...
    def closing(self, stream: HeldStream) -> None: ...
    def ended(self, stream: HeldStream) -> None: ...
    def rest(self, *, briefly: bool) -> None: ...
    def calls_on(self, replica: str) -> int: ...
    def wake_streams(self) -> None: ...


class HeldStream:
    def __init__(self, owner: Owner) -> None:
        self.accepting = True
        self.replica = ""  # Empty until the server's welcome arrives.
        self.sent: dict[int, HeldCall] = {}  # Those with no reply yet, by number.
        self.threads: set[int] = set()  # The threads that run this stream.
        self._owner = owner
        self._queued: collections.deque[HeldCall] = collections.deque()
        self._to_cancel: collections.deque[HeldCall] = collections.deque()
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()  # Wakes the writing thread.
        self._numbers = itertools.count(1)
        self._max_calls = 0
        # How many calls may be in flight. It shrinks while the server says that it is overloaded.
        self._window = 0.0
        # Stops the writing thread from adding to `sent` after the stream has ended.
        self._lock = threading.RLock()
        self._ended = False
        self._rpc: Any = None
        self._aborted = False

    def add(self, call: HeldCall) -> bool:
        """Returns False if the stream takes no more calls."""
        call.stream = self
        (self._queued.appendleft if call.urgent else self._queued.append)(call)
        if not self.accepting:
            # If it is gone, another thread has taken it over.
            with contextlib.suppress(ValueError):
                self._queued.remove(call)
                return False
        self.wake()
        return True

    def cancel(self, call: HeldCall) -> None:
        self._to_cancel.append(call)
        self.wake()

    def wake(self) -> None:
        if self._news.empty():
            self._news.put(None)

    @property
    def busy(self) -> bool:
        return bool(self.sent or self._queued)

    def wind_down(self) -> None:
        """Takes no more calls, and ends once those that were sent have their replies."""
        self.accepting = False
        self._owner.closing(self)
        self.wake()

    def abort(self) -> None:
        self._aborted = True
        self.wind_down()
        if self._rpc is not None:
            self._rpc.cancel()

    def run(self) -> None:
        """The whole life of the stream, on a thread of its own."""
        self.threads.add(_thread.get_ident())
        failure: Exception | None = None
        try:
            with self._owner.connect(self._requests(), self._on_message, self) as self._rpc:
                try:
                    for _ in () if self._aborted else self._rpc:
                        # Iterating asks for the next message. `_on_message` has handled this one.
                        pass
                finally:
                    self._rpc.cancel()  # Does nothing if it has ended.
        except Exception as error:
            failure = error
        finally:
            self._end(failure)
            failure = self._rpc = None  # Both refer to this frame, which would make a cycle.

    def _end(self, failure: Exception | None) -> None:
        expected = not self.accepting and bool(self.replica) and not self.sent
        self.wind_down()
        with self._lock:
            self._ended = True
            unanswered, self.sent = list(self.sent.values()), {}
        self.wake()
        error = failure if isinstance(failure, errors.Error) else None
        # If the server was reachable, then it or a proxy refuses held streams, so rest for long.
        unreachable = isinstance(error, errors.Unavailable) and not error._by_proxy
        bad_token = error is not None and error.reason == Reason.BAD_CREDENTIALS.name
        if not expected:
            self._owner.rest(briefly=bad_token or (unreachable and not self._aborted))
        self._owner.ended(self)
        for call in unanswered:
            call.may_have_run = failure is not None
            call.error = copy.copy(error) if error and unreachable else None
            call.finish()
        for call in self._take_queued():
            if error and bad_token:  # Execute would only be refused again.
                call.error = copy.copy(error)
                call.finish()
            else:
                self._owner.place(call)

    def _take_queued(self) -> Iterator[HeldCall]:
        with contextlib.suppress(IndexError):
            while self._queued:
                yield self._queued.popleft()

    def _requests(self) -> Iterator[bytes]:
        """gRPC runs this on its writing thread. Returning closes our side of the stream."""
        self.threads.add(_thread.get_ident())
        if not self._wait_for_welcome():
            return
        while not self._ended:
            if not self.accepting:
                for call in self._take_queued():
                    self._owner.place(call)
                    del call
                if not self.sent:
                    return
            elif not (self._queued or self._to_cancel):
                self._news.get()
                continue
            with self._lock:
                batch = b"" if self._ended else b"".join(self._next_batch())
            if batch:
                yield batch
            else:
                self._news.get()

    def _wait_for_welcome(self) -> bool:
        deadline = time.monotonic() + _WELCOME_SECONDS
        while not (self.replica or self._ended):
            try:
                self._news.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                self.abort()
                return False
        return True

    def _next_batch(self) -> Parts:
        parts: Parts = []
        while self._to_cancel:
            if (number := self._to_cancel.popleft().number) in self.sent:
                parts.append(batches.cancellation(number))
        if not self._queued:
            return parts
        size = batches.MAX_ENTRY_OVERHEAD * len(parts)
        room, now = self._window - self._owner.calls_on(self.replica), time.monotonic()
        while room >= 1 and self._queued:
            try:
                call = self._queued.popleft()
            except IndexError:  # Its caller has taken it back.
                break
            if call.cancelled or (call.deadline is not None and call.deadline <= now):
                continue  # Its caller is not waiting any more.
            length = sum(map(len, call.request))
            size += length + len(call.headers) + batches.MAX_ENTRY_OVERHEAD
            if parts and size > MAX_MESSAGE_BYTES:
                self._queued.appendleft(call)
                break
            call.number = next(self._numbers)
            self.sent[call.number] = call
            timeout = call.deadline and call.deadline - now
            parts.append(batches.call(call.number, length, timeout, call.headers))
            parts += call.request
            room -= 1
        return parts

    def _on_message(self, message: bytes) -> bool:
        """Handles replies. It is gRPC's deserializer, which runs one thread switch before `run`."""
        for tag, value in batches.fields(memoryview(message)):
            if tag == batches.ENTRY:
                self._on_reply(dict(batches.fields(value)))
            elif tag == batches.WELCOME:
                self._on_welcome(messages.Welcome.FromString(bytes(value)))
            elif tag == batches.CLOSING and value:
                # If it closes before sending anything, rest, or its calls might pass from stream to
                # stream for ever.
                if next(self._numbers) == 1 and self._queued:
                    self._owner.rest(briefly=True)
                self.wind_down()
        if not self.accepting:
            # The stream that replaces it may be waiting for room in the window.
            self._owner.wake_streams()
        elif self._queued:
            self.wake()
        return True

    def _on_welcome(self, welcome: messages.Welcome) -> None:
        self.threads.add(_thread.get_ident())
        self._window = self._max_calls = max(1, welcome.max_calls)
        self.replica = welcome.replica or "unnamed"
        self._owner.welcomed(self)
        self.wake()

    def _on_reply(self, entry: dict[int, Any]) -> None:
        with self._lock:
            call = self.sent.pop(entry.get(batches.NUMBER, 0), None)
        if call is None:
            return
        if batches.FAILURE in entry:
            failure = messages.Failure.FromString(bytes(entry[batches.FAILURE]))
            call.error = errors.from_failure(failure)
            if failure.reason == Reason.OVERLOADED.name:
                self._window = max(1, self._window - 1)
        else:
            call.reply = entry.get(batches.BODY, memoryview(b""))
            if self._window < self._max_calls:
                self._window += 1 / self._window
        call.finish()
