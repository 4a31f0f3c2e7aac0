"""The server's event loop, and the thread that notices when it is stuck."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_BEAT_SECONDS = 0.25
_STUCK_SECONDS = 5.0
_log = logging.getLogger("opwire.server")


def run(main: Coroutine[Any, Any, _Result]) -> _Result:
    with asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.run(main)


class _Loop(asyncio.SelectorEventLoop):
    """An event loop whose clock stops while the process is suspended or the loop is blocked.

    Leases and time limits use that clock, so the server's own pause never counts against a client.
    """

    def __init__(self) -> None:
        self.last_read = time.monotonic()
        self._paused_seconds = 0.0
        super().__init__()
        self._beat()

    def time(self) -> float:
        before, self.last_read = self.last_read, time.monotonic()
        if (gap := self.last_read - before) > 2 * _BEAT_SECONDS:
            self._paused_seconds += gap - _BEAT_SECONDS
        return self.last_read - self._paused_seconds

    def _beat(self) -> None:
        """Makes an idle loop read its clock too, so that a long gap can only be a pause."""
        self.call_later(_BEAT_SECONDS, self._beat)


class LoopMonitor:
    """Watches the loop that creates it. The callbacks run on the monitor's thread."""

    def __init__(
        self, hang_limit: float, set_stuck: Callable[[bool], None], on_hung: Callable[[], object]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._hang_limit = hang_limit
        self._set_stuck = set_stuck
        self._on_hung = on_hung
        self._answered = threading.Event()
        self._closed = threading.Event()
        self.thread = threading.Thread(target=self._watch, name="opwire-monitor", daemon=True)
        self.thread.start()

    def close(self) -> None:
        self._closed.set()
        self._answered.set()

    def _watch(self) -> None:
        while not self._closed.wait(_BEAT_SECONDS):
            self._answered.clear()
            try:
                self._loop.call_soon_threadsafe(self._answered.set)
            except RuntimeError:  # The loop has just been closed.
                return
            if not self._answers_within(_STUCK_SECONDS):
                self._wait_while_stuck()

    def _wait_while_stuck(self) -> None:
        self._set_stuck(True)
        frame = sys._current_frames().get(self._loop_thread)
        stack = "".join(traceback.format_stack(frame))
        _log.error("the event loop is stuck", extra={"fields": {"traceback": stack}})
        if not self._answers_within(self._hang_limit):
            _log.critical("the event loop has been stuck for %g s (--hang-limit)", self._hang_limit)
            self._on_hung()
            self._answered.wait()
        self._set_stuck(False)

    def _answers_within(self, seconds: float) -> bool:
        """Waits in steps, so that a pause of the whole process uses up only one of them."""
        last_read = self._last_clock_read()
        for _ in range(max(1, round(seconds / _BEAT_SECONDS))):
            if self._answered.wait(_BEAT_SECONDS) or self._closed.is_set():
                return True
            if self._last_clock_read() != last_read:  # The loop is running, but has a long queue.
                return True
        return False

    def _last_clock_read(self) -> float | None:
        return self._loop.last_read if isinstance(self._loop, _Loop) else None
