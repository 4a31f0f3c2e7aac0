"""Makes `fork` wait for the calls of other threads.

gRPC cannot prepare for a fork while a thread is inside it, and the child then disturbs the
connections of its parent.
"""

import os
import time
from collections.abc import Callable, Sized

# This also ends the wait of a fork from inside a call, which would wait for itself.
_LONGEST_WAIT_SECONDS = 30.0
_POLL_SECONDS = 0.002

# A call or a fork first lists itself, and then checks the other list, so they need no lock.
_calls: dict[object, Callable[[], None] | None] = {}
_forks: list[None] = []


def enter(call: object, wind_down: Callable[[], None] | None = None) -> None:
    """Registers a call, once no fork is under way. A fork calls `wind_down` to end a stream."""
    _calls[call] = wind_down
    while _forks:
        leave(call)
        forked = _wait_until_empty(_forks)
        _calls[call] = wind_down
        if not forked:
            break


def leave(call: object) -> None:
    _calls.pop(call, None)


def _wait_until_empty(listed: Sized) -> bool:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while listed and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return time.monotonic() < deadline


def _before_fork() -> None:
    _forks.append(None)
    for wind_down in filter(None, list(_calls.values())):
        wind_down()
    _wait_until_empty(_calls)


def _reset() -> None:
    _calls.clear()
    _forks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_forks.pop, after_in_child=_reset)
