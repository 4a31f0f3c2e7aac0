"""Stops Python code that has no checkpoints of its own: references and plug-ins."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


@contextlib.contextmanager
def stoppable(
    raise_if_unwanted: Callable[[], None] | None, may_stop_in: Callable[[FrameType], bool]
) -> Iterator[None]:
    """Calls `raise_if_unwanted` before each line of the chosen frames, on this thread.

    Frames of libraries should not be chosen: an exception could leave their state half changed.
    """

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if raise_if_unwanted and (event != "call" or may_stop_in(frame)):
            raise_if_unwanted()
            return sys.gettrace()  # Not `trace`: that reference cycle would keep the job alive.
        return None

    earlier = sys.gettrace()
    sys.settrace(trace if raise_if_unwanted else earlier)
    try:
        yield
    finally:
        sys.settrace(earlier)
