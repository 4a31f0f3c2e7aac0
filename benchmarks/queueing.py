"""Python's CPU time to queue an operator on a GPU, against the released code. It needs no GPU.

Both run on the real CuPy over the tests' mock of CUDA, whose functions then do nothing. So the
driver's own time is left out.
"""

import functools
from pathlib import Path

from benchmarks import machine
from benchmarks.processes import Helper, helper
from benchmarks.report import Figure, Report, Row, Target
from benchmarks.settings import Settings
from benchmarks.timing import Timing, interleave
from tests.support.released import released_tree

_BY_OPERATOR = {
    "pad": Target("queueing a pad on a GPU / the released code", 2),
    "resize": Target("queueing a resize on a GPU / the released code", 4),
}
TARGETS = tuple(_BY_OPERATOR.values())

_TABLE = "Queueing on a GPU"
_WORKER = "benchmarks.queueing_worker"


def run(settings: Settings, report: Report) -> None:
    trees: list[Path] = [machine.ROOT, released_tree()]
    with helper(_WORKER, trees[0]) as ours, helper(_WORKER, trees[1]) as released:
        for operator, target in _BY_OPERATOR.items():
            if not settings.wants(_TABLE, operator):
                continue
            with report.attempting(_TABLE, operator, [target]):
                turns = [functools.partial(_turn, each, operator) for each in (ours, released)]
                for turn in turns:
                    turn(0)  # Compiles.
                now, before = interleave(turns, settings.effort)
                ratio = before.median / now.median
                cells: dict[str, Timing | Figure] = {"opwire": now, "released": before}
                report.add(Row(_TABLE, operator, cells | {"ratio": Figure(ratio)}, {target: ratio}))


def _turn(worker: Helper, operator: str, seconds: float) -> float:
    worker.send(operator=operator, seconds=seconds)
    return float(worker.receive())
