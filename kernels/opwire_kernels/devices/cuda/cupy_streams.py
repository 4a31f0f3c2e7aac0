"""CUDA streams and events.

CuPy's own classes call CUDA when they are collected, which after a device fault prints a
traceback for each. These are destroyed only by `close`.
"""

from __future__ import annotations

from opwire_kernels.devices.cuda.cupy_context import Context

# isort: split
from cupy.cuda import runtime


class Stream:
    """A queue of work that runs beside the others. Call it inside the `Context`."""

    def __init__(self, context: Context) -> None:
        self.ptr: int = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
        self._context = context
        self._events: list[int] = []
        self._spare_events: dict[bool, list[int]] = {True: [], False: []}  # By `timed`.

    def __cuda_stream__(self) -> tuple[int, int]:
        """The protocol by which CuPy borrows a stream."""
        return 0, self.ptr

    def record(self, *, timed: bool = False) -> Event:
        spares = self._spare_events[timed]
        try:
            handle = spares.pop()
        except IndexError:
            flags = runtime.eventDefault if timed else runtime.eventDisableTiming
            handle = runtime.eventCreateWithFlags(flags)
            self._events.append(handle)
        event = Event(self._context, handle, spares)
        runtime.eventRecord(handle, self.ptr)
        return event

    def follow(self, event: Event) -> None:
        """Makes later work on this stream wait for the event. The host does not wait."""
        runtime.streamWaitEvent(self.ptr, event.handle)

    def close(self) -> None:
        while self._events:
            runtime.eventDestroy(self._events.pop())
        runtime.streamDestroy(self.ptr)


class Event:
    """A point in a stream."""

    def __init__(self, context: Context, handle: int, spares: list[int]) -> None:
        self.handle = handle
        self._context = context
        self._spares = spares
        self._passed = False

    def __del__(self) -> None:
        # Reuse is safe: a stream that waits for this event is not affected by a later recording.
        self._spares.append(self.handle)

    def has_passed(self) -> bool:
        """Call it inside the `Context`."""
        if not self._passed:
            self._passed = runtime.eventQuery(self.handle) == 0
        return self._passed

    def wait(self) -> None:
        with self._context:
            if not self.has_passed():
                runtime.eventSynchronize(self.handle)
                self._passed = True

    def seconds_since(self, earlier: Event) -> float:
        with self._context:
            return float(runtime.eventElapsedTime(earlier.handle, self.handle)) / 1e3
