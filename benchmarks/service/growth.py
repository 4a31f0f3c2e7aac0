"""A call's time and the server's peak memory, at the usual batch size and at ten times that."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import opwire
from benchmarks.cases import Case, on_floats, shrinking
from benchmarks.report import DisagreementError, Figure, Report, Row, Target
from benchmarks.settings import MIB, Settings, Sizes
from benchmarks.timing import Step, interleave, repeating
from benchmarks.workloads import deform_conv, padding
from benchmarks.workloads.base import Call
from opwire_kernels.tensors import FLOAT32, Array
from tests.support.servers import ServerProcess

# In proportion, with room for the usual size's fitting in a cache.
TARGETS = (
    TIME := Target("growth of time at 10x the size", 15, rule="at most"),
    MEMORY := Target("growth of peak memory at 10x the size", 15, rule="at most"),
)

_TABLE = "Ten times the size"
_FACTOR = 10
_BATCHED = ("x", "offset", "mask")


def run(settings: Settings, report: Report) -> None:
    for case in _cases(settings.sizes):
        if not settings.wants(_TABLE, case.name):
            continue
        with (
            report.attempting(_TABLE, case.name, TARGETS),
            ServerProcess() as server,
            opwire.Client(server.address) as client,
        ):
            (call,) = case.prepare("cpu").calls
            report.add(_measure(case.name, call, client, server.process.pid, settings))


def _cases(sizes: Sizes) -> Iterator[Case]:
    yield on_floats("deformable forward", deform_conv.forward, sizes.deformable[0], FLOAT32)
    yield on_floats("pad", padding.pad_planes, sizes.features, FLOAT32, "reflect")
    yield shrinking(sizes, 1, "linear")


def _measure(name: str, call: Call, client: opwire.Client, pid: int, settings: Settings) -> Row:
    method = getattr(client, call.operator)
    repeated = {key: _repeated(call.arguments[key]) for key in _BATCHED if key in call.arguments}
    usual = functools.partial(method, **call.arguments)
    large = functools.partial(usual, **repeated)
    cells = compare(
        usual, large, sum(call.arguments[key].nbytes for key in repeated), pid, settings
    )
    scores = {TIME: cells["growth of time"].value, MEMORY: cells["growth of peak"].value}
    return Row(_TABLE, name, cells, scores)


def compare(
    usual: Step, large: Step, input_bytes: int, pid: int, settings: Settings
) -> dict[str, Any]:
    """`large` has ten copies of the batch. `pid` is the server's."""
    idle = _reset_peak(pid)
    result, usual_peak = usual(), _peak(pid) - idle
    results, large_peak = large(), _peak(pid) - idle
    if not all(np.allclose(part, result, atol=1e-5) for part in np.split(results, _FACTOR)):
        raise DisagreementError("ten copies of the batch did not give ten copies of the result")
    # A small call may fit in memory that the server already holds, and so seem to need none.
    tensors = result.nbytes + input_bytes
    memory_growth = max(large_peak, _FACTOR * tensors) / max(usual_peak, tensors)

    usual_time, large_time = interleave([repeating(usual), repeating(large)], settings.effort)
    time_growth = large_time.median / usual_time.median
    return {
        "time": usual_time,
        "time at 10x": large_time,
        "growth of time": Figure(time_growth),
        "tensors": Figure(tensors / MIB, " MiB"),
        "peak": Figure(usual_peak / MIB, " MiB"),
        "peak at 10x": Figure(large_peak / MIB, " MiB"),
        "growth of peak": Figure(memory_growth),
    }


def _repeated(batch: Array) -> Array:
    return np.concatenate([batch] * _FACTOR)


def _reset_peak(pid: int) -> int:
    """Makes Linux forget the peak of the start-up. Returns the resident bytes."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return _peak(pid)


def _peak(pid: int) -> int:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) << 10
