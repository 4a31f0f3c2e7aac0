"""The arithmetic and the order of a measurement, on made-up times."""

import pytest

from benchmarks.link import Direction
from benchmarks.report import Report, Row, Target
from benchmarks.timing import Effort, Timing, interleave


def test_rounds_rotate_and_each_contestant_keeps_its_own_times():
    order = []

    def contestant(seconds):
        return lambda _: order.append(seconds) or seconds

    timings = interleave([contestant(1), contestant(2), contestant(3)], Effort(2, 9, 0, 0))
    assert order == [1, 2, 3, 2, 3, 1]
    assert [timing.seconds for timing in timings] == [(1, 1), (2, 2), (3, 3)]


def test_a_timing_shows_its_median_and_spread():
    assert str(Timing((0.5, 0.009, 0.010, 0.011, 0.001))) == "10 ms ±10%"


@pytest.mark.parametrize(
    ("rule", "bound", "verdict"),
    [
        ("at least", 1, "reached"),
        ("at least", 1.1, "missed"),
        ("at most", 4, "reached"),
        ("at most", 3.9, "missed"),
        ("geometric mean at least", 1.9, "reached"),
        ("geometric mean at least", 2.1, "missed"),
    ],
)
def test_verdicts(rule, bound, verdict):
    target = Target("speed", bound, rule=rule)
    rows = [Row("table", "work", scores={target: score}) for score in (1, 4)]
    assert Report({}, [target], rows).verdict(target) == verdict


def test_the_link_queues_bytes_and_saves_no_idle_time():
    link = Direction(rate=100, delay=5)
    assert [link.book(200, now) for now in (10, 10, 11, 50)] == [17, 19, 21, 57]
