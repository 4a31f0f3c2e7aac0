"""Measures queued work, and learns from that how long the next will take.

A GPU does its work after the host has moved on. So the host has to guess how much it has queued,
and hears later what that really took.
"""

import functools
import time
from collections.abc import Hashable
from typing import Any, Protocol

# How long an operator may hold the device before it offers it to others.
SLICE_SECONDS = 0.02

WORK_PER_BYTE = 6  # A small card does about so many multiply-adds while it moves a byte.
# One measurement moves a guess at most so far, since it may include a stall of the host.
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
    """What a unit of one plan's work costs on this device, where a small card's usual is 1.

    Each plan has its own, because shapes differ a thousandfold in how well they use a GPU.
    """

    def __init__(self, work: int = 1, moved_bytes: int = 0) -> None:
        self.work = max(work, 1)
        self.cost = 1 + WORK_PER_BYTE * moved_bytes / self.work
        # A CPU learns this instead: for each loop, how many items made a good piece last time.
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
        self.end: Mark | None = None
        self.download: Mark | None = None  # After the copies of results that it started.
        # Start and end of what its caller did on another thread, since its turn before this one.
        self.errand: tuple[Mark, Mark] | None = None
        self.expected_seconds = 0.0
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
        if self.errand is not None:
            start, end = self.errand
            seconds += max(end.seconds_since(start), 0.0)
        if self.expected_seconds:
            error = min(max(seconds / self.expected_seconds, 1 / _MOST_SPEED_UP), _MOST_SLOW_DOWN)
            for pace, cost in self._costs.items():
                pace.cost = max(cost * error, _LEAST_COST)
        return seconds
