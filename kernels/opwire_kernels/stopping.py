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

    Libraries are left out of those frames, because an exception could leave them half way.
    """

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if raise_if_unwanted and (event != "call" or may_stop_in(frame)):
            raise_if_unwanted()
            return sys.gettrace()  # This function. Its name would make a cycle that holds the job.
        return None

    earlier = sys.gettrace()
    sys.settrace(trace if raise_if_unwanted else earlier)
    try:
        yield
    finally:
        sys.settrace(earlier)
