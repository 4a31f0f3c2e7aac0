"""Makes `fork` wait for the calls of other threads.

gRPC cannot prepare for a fork while a thread is inside it, and the child then disturbs the
connections of its parent.
"""

import os
import time
from collections.abc import Sized

_LONGEST_WAIT_SECONDS = 30.0  # Also what ends the wait of a fork from inside a call.
_POLL_SECONDS = 0.002

# Each side lists itself and then looks at the other's list, so they need no lock.
_calls: set[object] = set()
_forks: list[None] = []


def enter(call: object) -> None:
    _calls.add(call)
    while _forks:
        _calls.discard(call)
        forked = _wait_until_empty(_forks)
        _calls.add(call)
        if not forked:
            break


def leave(call: object) -> None:
    _calls.discard(call)


def _wait_until_empty(listed: Sized) -> bool:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while listed and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return time.monotonic() < deadline


def _before_fork() -> None:
    _forks.append(None)
    _wait_until_empty(_calls)


def _reset() -> None:
    _calls.clear()
    _forks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_forks.pop, after_in_child=_reset)
