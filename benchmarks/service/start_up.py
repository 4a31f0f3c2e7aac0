"""From starting the process to its saying that it is ready."""

import time

from benchmarks.report import Report, Row, Target
from benchmarks.settings import Settings
from benchmarks.timing import interleave
from tests.support.servers import ServerProcess

TARGETS = (READY := Target("time to ready, with a warm cache", 5, " s", "at most"),)

_TABLE, _NAME = "Start-up", "a CPU server with a warm cache"


def run(settings: Settings, report: Report) -> None:
    if settings.wants(_TABLE, _NAME):
        with report.attempting(_TABLE, _NAME, TARGETS):
            _seconds_to_ready()  # Fills the cache.
            (timing,) = interleave([lambda _: _seconds_to_ready()], settings.effort)
            report.add(Row(_TABLE, _NAME, {"time to ready": timing}, {READY: timing.median}))


def _seconds_to_ready() -> float:
    start = time.perf_counter()
    with ServerProcess():
        return time.perf_counter() - start
