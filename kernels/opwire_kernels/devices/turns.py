"""Measures queued work, and learns from that how long the next will take.

A GPU runs work some time after the host has queued it. So the host estimates how long the queued
work will take, and corrects its estimates when the measured time arrives.
"""

import functools
import itertools
import time
from collections.abc import Hashable
from typing import Any, Protocol

# A slice: how long an operator may hold the device before it lets other calls run.
SLICE_SECONDS = 0.02

WORK_PER_BYTE = 6  # Multiply-adds that a small GPU does in the time it moves one byte.
# One measurement changes an estimate by at most these factors, since the host may have stalled.
_MOST_SPEED_UP, _MOST_SLOW_DOWN = 4, 16
_LEAST_COST = 1 / 1024


class Mark(Protocol):
    """A point in a device's queue of work."""

    def wait(self) -> None:
        """Returns when the device has passed it."""

    def seconds_since(self, earlier: Any) -> float: ...


class HostMark:
    """For a device that has finished each piece of work by the time it returns."""

    def __init__(self) -> None:
        self._time = time.monotonic()

    def wait(self) -> None:
        pass

    def seconds_since(self, earlier: "HostMark") -> float:
        return self._time - earlier._time


class Pace:
    """The measured cost of one plan's work on this device. 1 is a small GPU's usual speed.

    Each plan has its own, because shapes differ a thousandfold in how well they use a GPU.
    """

    def __init__(self, work: int = 1, moved_bytes: int = 0) -> None:
        self.work = max(work, 1)
        self.cost = 1 + WORK_PER_BYTE * moved_bytes / self.work
        # Used on a CPU instead of `cost`: how many items of each loop to run in one piece.
        self.piece_lengths: dict[Hashable, int] = {}

    @functools.cached_property
    def of_moving(self) -> "Pace":
        """For the plan's steps that only move bytes. Its unit of work is a byte."""
        pace = Pace()
        pace.cost = WORK_PER_BYTE
        return pace


class Turn:
    """Work that is queued in a row, for one caller, between two marks."""

    def __init__(self) -> None:
        self.start: Mark | None = None
        self.splits: list[Mark] = []  # They cut it into parts, each of which gets its own time.
        self.end: Mark | None = None
        self.download: Mark | None = None  # The end of the result copies that it started.
        # Start and end of the caller's work on another thread since its previous turn.
        self.errand: tuple[Mark, Mark] | None = None
        self.expected_seconds = 0.0
        self.part_seconds: list[float] = []  # These two are set by `wait`.
        self.errand_seconds = 0.0
        self._costs: dict[Pace, float] = {}  # What the expectation was based on.

    def expect(self, pace: Pace, seconds: float) -> None:
        self.expected_seconds += seconds
        self._costs[pace] = pace.cost

    def wait(self) -> float:
        """Returns the seconds that the device took, and corrects the paces by them."""
        if self.start is None or self.end is None:  # The device was too broken to set a mark.
            return 0.0
        if self.download is not None:
            self.download.wait()  # It comes later, so one wait serves both.
        self.end.wait()
        seconds = self.end.seconds_since(self.start)
        self.part_seconds = [seconds]
        if self.splits:  # The device has passed them, since they come before the end.
            marks = itertools.pairwise([self.start, *self.splits, self.end])
            self.part_seconds = [later.seconds_since(earlier) for earlier, later in marks]
        if self.errand is not None:
            start, end = self.errand
            self.errand_seconds = max(end.seconds_since(start), 0.0)
            seconds += self.errand_seconds
        if self.expected_seconds:
            error = min(max(seconds / self.expected_seconds, 1 / _MOST_SPEED_UP), _MOST_SLOW_DOWN)
            for pace, cost in self._costs.items():
                pace.cost = max(cost * error, _LEAST_COST)
        return seconds
