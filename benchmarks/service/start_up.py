"""From starting the process to its saying that it is ready."""

import tempfile
import time

from benchmarks.report import Figure, Report, Row, Target
from benchmarks.settings import Settings
from benchmarks.timing import interleave
from tests.support.servers import ServerProcess

TARGETS = (READY := Target("time to ready, with a warm cache", 5, " s", "at most"),)

_TABLE, _WARM, _COLD = "Start-up", "a warm cache", "an empty cache"


def run(settings: Settings, report: Report) -> None:
    if settings.wants(_TABLE, _WARM):
        with report.attempting(_TABLE, _WARM, TARGETS):
            _seconds_to_ready()  # Fills the cache.
            (timing,) = interleave([lambda _: _seconds_to_ready()], settings.effort)
            report.add(Row(_TABLE, _WARM, {"time to ready": timing}, {READY: timing.median}))
    # Compiling every kernel takes so long that it is timed only on request, and once.
    if settings.only.pattern and settings.wants(_TABLE, _COLD):
        with report.attempting(_TABLE, _COLD), tempfile.TemporaryDirectory() as cache:
            seconds = _seconds_to_ready(OPWIRE_CACHE_DIR=cache)
            report.add(Row(_TABLE, _COLD, {"time to ready": Figure(seconds, " s")}))


def _seconds_to_ready(**variables: str) -> float:
    start = time.perf_counter()
    with ServerProcess(**variables):
        return time.perf_counter() - start
