"""Whole jobs in one call, against the same job done locally."""

from benchmarks.jobs import image_batches, network_parts
from benchmarks.report import Report
from benchmarks.settings import Settings

_PARTS = (image_batches, network_parts)

TARGETS = tuple(target for part in _PARTS for target in part.TARGETS)


def run(settings: Settings, report: Report) -> None:
    for part in _PARTS:
        part.run(settings, report)
