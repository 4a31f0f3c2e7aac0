"""What a user of a CPU server sees: calls, graphs, traces, a slow link, start-up and growth."""

from benchmarks.report import Report
from benchmarks.service import break_even, calls, growth, start_up, streaming, watching
from benchmarks.settings import Settings

_PARTS = (calls, watching, streaming, start_up, growth, break_even)

TARGETS = tuple(target for part in _PARTS for target in part.TARGETS)


def run(settings: Settings, report: Report) -> None:
    for part in _PARTS:
        part.run(settings, report)
