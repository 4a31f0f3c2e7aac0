"""Streams that put off their work until the host waits for it, so that a missing wait shows.

A real device may run different streams in any order that their events allow. These have the two
extremes. By default only what the awaited event needs is run, so work that should have been waited
for has not happened. With `overtaking`, whatever was queued last on another stream runs first, so
work that should have waited comes too early.
"""

import collections
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass
class Recording:
    """One recording of an event. Those who wait for it are not affected by a later one."""

    stream: int
    time: float | None = None  # Until it is reached.


class _Entry(NamedTuple):
    number: int
    work: Any = None  # Returns its seconds.
    reaches: Recording | None = None
    awaits: Recording | None = None

    @property
    def is_blocked(self):
        return self.awaits is not None and self.awaits.time is None


class Streams:
    def __init__(self):
        self.overtaking = False
        self.clock = 0.0  # The device's own, which only its work moves.
        self.queues = {}
        self._numbers = itertools.count()

    def create(self, stream):
        self.queues[stream] = collections.deque()

    def enqueue(self, stream, work):
        self._append(stream, work=work)

    def record(self, stream):
        recording = Recording(stream)
        self._append(stream, reaches=recording)
        return recording

    def follow(self, stream, recording):
        self._append(stream, awaits=recording)

    def run_until(self, recording):
        while recording.time is None:
            entry = self._next_queue(recording).popleft()
            self.clock += entry.work()
            self._pass_events()

    def _append(self, stream, **what):
        assert stream in self.queues, "work must go to a stream of its own, not the default one"
        self.queues[stream].append(_Entry(next(self._numbers), **what))
        self._pass_events()

    def _next_queue(self, recording):
        if self.overtaking:
            ready = (queue for queue in self.queues.values() if queue and not queue[0].is_blocked)
            return max(ready, key=lambda queue: queue[0].number)
        queue = self.queues[recording.stream]
        return self._next_queue(queue[0].awaits) if queue[0].is_blocked else queue

    def _pass_events(self):
        """An event is reached as soon as no work stands before it."""
        while queue := next(filter(_starts_with_an_event, self.queues.values()), None):
            if recording := queue.popleft().reaches:
                recording.time = self.clock


def _starts_with_an_event(queue):
    return queue and queue[0].work is None and not queue[0].is_blocked
