"""Makes `fork` wait for the calls of other threads.

gRPC cannot prepare for a fork while a thread is inside it, and the child then disturbs the
connections of its parent.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

_LONGEST_WAIT_SECONDS = 30.0  # Also what ends the wait of a fork from inside a call.


class _Gate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._calls = 0
        self._forks = 0

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._forks, _LONGEST_WAIT_SECONDS)
            self._calls += 1
        try:
            yield
        finally:
            with self._changed:
                self._calls = max(0, self._calls - 1)  # A child starts from 0.
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: not self._calls, _LONGEST_WAIT_SECONDS)

    def open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


_gate = _Gate()
delaying_forks = _gate.call
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.reset)
