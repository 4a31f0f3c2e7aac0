"""Times contestants in turns, so that a change in the machine's mood hits them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

Step: TypeAlias = Callable[[], Any]
# Runs a step once, and returns its seconds.
Clock: TypeAlias = Callable[[Step], float]
# Calls a contestant for about that many seconds, at least once. Returns the seconds of one call.
Turn: TypeAlias = Callable[[float], float]

_IDLE_WINDOW = 0.005  # Longer than a scheduler tick, at which busy threads' time is counted.
_IDLE_PATIENCE = 100  # windows


@dataclass(frozen=True)
class Effort:
    min_rounds: int
    max_rounds: int
    seconds: float  # No further round starts after this.
    turn: float

    def scaled(self, factor: float) -> Self:
        return replace(self, seconds=self.seconds * factor, turn=self.turn * factor)


@dataclass(frozen=True)
class Timing:
    seconds: tuple[float, ...]  # One for each round.

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, as a share of the median."""
        low, high = np.percentile(self.seconds, [25, 75])
        return float(high - low) / 2 / self.median

    def __str__(self) -> str:
        return f"{rounded(self.median * 1e3)} ms ±{self.spread:.0%}"


class Rate(Timing):
    """Its seconds are those between calls."""

    def __str__(self) -> str:
        return f"{rounded(1 / self.median)} calls/s ±{self.spread:.0%}"


def rounded(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def wall_clock(step: Step) -> float:
    start = time.perf_counter()
    _result = step()  # Held, so that freeing it is not timed.
    return time.perf_counter() - start


def calls_within(seconds: float, steps: Sequence[Step], clock: Clock = wall_clock) -> list[float]:
    """The times of as many calls as start within the seconds. A call is all of the steps."""
    end = time.perf_counter() + seconds
    calls = [sum(map(clock, steps))]
    while time.perf_counter() < end:
        calls.append(sum(map(clock, steps)))
    return calls


def repeating(*steps: Step, clock: Clock = wall_clock) -> Turn:
    return lambda seconds: statistics.median(calls_within(seconds, steps, clock))


def interleave(turns: Sequence[Turn], effort: Effort) -> list[Timing]:
    """Each round gives every contestant a turn, and a different one goes first."""
    samples: list[list[float]] = [[] for _ in turns]
    end = time.perf_counter() + effort.seconds
    for number in range(effort.max_rounds):
        if number >= effort.min_rounds and time.perf_counter() > end:
            break
        for position in range(number, number + len(turns)):
            _wait_until_idle()
            samples[position % len(turns)].append(turns[position % len(turns)](effort.turn))
    return [Timing(tuple(seconds)) for seconds in samples]


def interleave_named(turns: Mapping[str, Turn], effort: Effort) -> dict[str, Timing]:
    return dict(zip(turns, interleave(list(turns.values()), effort), strict=True))


def _wait_until_idle() -> None:
    """Thread pools spin after their work, and would take the next contestant's cores."""
    for _ in range(_IDLE_PATIENCE):
        before = time.process_time()
        time.sleep(_IDLE_WINDOW)
        if time.process_time() - before < _IDLE_WINDOW / 10:
            return
