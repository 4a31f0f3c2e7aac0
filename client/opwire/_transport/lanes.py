"""Lanes. A lane is a set of held streams to one address: one for each replica behind it.

A load balancer, whether gRPC's or a proxy, chooses a replica for a whole stream. So a lane in use
now and then opens an extra stream, a *scout*, and keeps it if it leads to a new replica.
"""

import _thread
import atexit
import contextlib
import itertools
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from opwire._transport.held_stream import HeldCall, HeldStream

# (requests, what to do with each message, how to make the stream end soon) -> gRPC's call
Connect: TypeAlias = Callable[
    [Iterator[bytes], Callable[[bytes], object], Callable[[], None]],
    contextlib.AbstractContextManager[Any],
]

# A call larger than this, in either direction, would hold up the calls behind it. So such calls
# have a lane of their own, and use Execute while that lane is busy.
SMALL_BYTES = 256 << 10

_SEARCH_SECONDS = 2.0  # Between searches for new replicas.
# After a stream fails, its lane *rests*: calls use Execute for a while. The rest is brief if the
# server was unreachable, and long if streams seem not to work there.
_BRIEF_REST_SECONDS, _LONG_REST_SECONDS = 1.0, 60.0
_EXIT_SECONDS = 1.0


class Lane:
    """Spreads calls over its streams. It takes no lock, for the reason given in held_stream.py."""

    def __init__(self, connect: Connect, *, one_at_a_time: bool) -> None:
        self._one_at_a_time = one_at_a_time
        self._connect: Connect | None = connect  # None once closed.
        self._streams: set[HeldStream] = set()  # Every stream whose thread still runs.
        self._in_use: list[HeldStream] = []
        self._turns = itertools.count()
        self._scout: HeldStream | None = None  # Looks for a new replica, and has no calls yet.
        self._scouts_left = 0
        self._next_search = 0.0
        self._rest_until = 0.0
        _lanes.add(self)

    def submit(self, call: HeldCall) -> bool:
        """Returns False if the call must use Execute."""
        if self._one_at_a_time and any(stream.busy for stream in self._in_use[:]):
            return False
        return not self.is_own_thread() and self._add(call)

    def is_own_thread(self) -> bool:
        """A user's `__del__` can run on a stream's thread, and must not wait for the stream."""
        thread = _thread.get_ident()
        for stream in list(self._streams):  # noqa: SIM110 - a generator is slower, in every call
            if thread in stream.threads:
                return True
        return False

    def close(self, *, abort: bool) -> None:
        """Without `abort` it takes no lock, so the garbage collector may call it."""
        self._connect = None
        for stream in list(self._streams):
            stream.abort() if abort else stream.wind_down()

    def _add(self, call: HeldCall) -> bool:
        now = time.monotonic()
        while now >= self._rest_until:
            if in_use := self._in_use[:]:
                stream = in_use[next(self._turns) % len(in_use)]
            elif opened := self._open():
                self._in_use.append(stream := opened)
            else:
                break
            if stream.add(call):
                if stream.replica and (self._scouts_left > 0 or now > self._next_search):
                    self._search(now)
                return True
            self.closing(stream)
        return False

    def _open(self) -> HeldStream | None:
        if self._connect is None or sys.is_finalizing():
            return None
        stream = HeldStream(self)
        try:
            _thread.start_new_thread(self._run, (stream,))  # Thread.start would take locks.
        except RuntimeError:  # Python is exiting.
            return None
        return stream

    def _run(self, stream: HeldStream) -> None:
        self._streams.add(stream)
        stream.run()

    def _search(self, now: float) -> None:
        """Opens a scout. A search ends after meeting as many known replicas as there are."""
        if now > self._next_search:
            self._next_search = now + _SEARCH_SECONDS
            self._scouts_left = len(self._in_use)
        scout = self._scout
        if scout is None or scout.replica or not scout.accepting:
            self._scouts_left -= 1
            self._scout = self._open()

    # The methods below are called by the streams.

    def connect(
        self, requests: Iterator[bytes], on_message: Callable[[bytes], object], stream: HeldStream
    ) -> contextlib.AbstractContextManager[Any]:
        if (connect := self._connect) is None:
            raise ConnectionAbortedError("the client is closed")
        return connect(requests, on_message, stream.wind_down)

    def place(self, call: HeldCall) -> None:
        if not call.cancelled and not self._add(call):
            call.finish()

    def welcomed(self, stream: HeldStream) -> None:
        others = [other for other in self._in_use[:] if other is not stream and other.accepting]
        if self._connect is None or any(other.replica == stream.replica for other in others):
            stream.wind_down()
            return
        if stream.accepting and stream not in self._in_use:
            self._in_use.append(stream)
        self._scouts_left = len(others) + 1

    def closing(self, stream: HeldStream) -> None:
        with contextlib.suppress(ValueError):
            self._in_use.remove(stream)
            self._scouts_left = len(self._in_use) + 1  # Its replica is probably still there.

    def ended(self, stream: HeldStream) -> None:
        self._streams.discard(stream)
        self.wake_streams()

    def rest(self, *, briefly: bool) -> None:
        """Sends all calls to Execute for a while, or a replica with no stream would get none."""
        seconds = _BRIEF_REST_SECONDS if briefly else _LONG_REST_SECONDS
        self._rest_until = max(self._rest_until, time.monotonic() + seconds)

    def calls_on(self, replica: str) -> int:
        return sum([len(each.sent) for each in list(self._streams) if each.replica == replica])

    def wake_streams(self) -> None:
        for stream in list(self._streams):
            stream.wake()


_lanes: weakref.WeakSet[Lane] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lanes.clear)  # Their threads stayed with the parent.


@atexit.register
def _end_streams() -> None:
    """Python stops other threads late in its exit, and one that is inside gRPC can crash it."""
    lanes = list(_lanes)
    for lane in lanes:
        for stream in list(lane._streams):
            stream.wind_down()
    deadline = time.monotonic() + _EXIT_SECONDS
    while any(lane._streams for lane in lanes) and time.monotonic() < deadline:
        time.sleep(0.001)
