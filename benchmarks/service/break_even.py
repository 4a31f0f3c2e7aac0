"""The link speed below which a remote call loses to the local CPU, even on an instant server."""

import contextlib
from collections.abc import Iterator
from functools import partial

from benchmarks import cases
from benchmarks.contest import bytes_moved
from benchmarks.report import Figure, Report, Row, Target
from benchmarks.settings import MIB, Settings, Sizes
from benchmarks.timing import interleave, repeating
from benchmarks.workloads import deform_conv, one_hot, padding, resize
from benchmarks.workloads.base import Workload
from opwire_kernels.devices.cpu.device import CpuDevice
from opwire_kernels.engine import Engine
from opwire_kernels.tensors import FLOAT32, Array

TARGETS: tuple[Target, ...] = ()

_TABLE = "When a remote call loses"


def run(settings: Settings, report: Report) -> None:
    with contextlib.closing(CpuDevice()) as device:
        engine = Engine(device)
        for case in _cases(settings.sizes):
            if settings.wants(_TABLE, case.name):
                with report.attempting(_TABLE, case.name):
                    report.add(_measure(case.name, case.prepare("cpu"), engine, settings))


def _cases(sizes: Sizes) -> Iterator[cases.Case]:
    for shape in sizes.deformable:
        yield cases.on_floats("deformable forward", deform_conv.forward, shape, FLOAT32)
    yield cases.on_floats(
        "deformable gradients", deform_conv.gradients, sizes.deformable[0], FLOAT32
    )
    yield from cases.batch_conv_cases(sizes, FLOAT32)
    yield cases.shrinking(sizes, 1, "linear", opencv=True)
    yield cases.shrinking(sizes, 1, "area", opencv=True)
    upsample = partial(resize.upsample, opencv=True)
    yield cases.on_floats("resize 2x", upsample, sizes.features, FLOAT32, "linear")
    yield cases.on_floats("pad", padding.pad_planes, sizes.features, FLOAT32, "reflect")
    yield cases.on_floats("one-hot", one_hot.get, sizes.scores[-1], FLOAT32)


def _measure(name: str, workload: Workload, engine: Engine[Array], settings: Settings) -> Row:
    for way in workload.ways:
        way.results()  # A warm-up.
    timings = interleave([repeating(*way.steps) for way in workload.ways], settings.effort)
    way, local = min(zip(workload.ways, timings, strict=True), key=lambda pair: pair[1].median)
    # The results leave only when the inputs have arrived, so the two directions add up.
    size = sum(bytes_moved(engine, call) for call in workload.calls)
    cells = {
        "local peer": way.peer,
        "its time": local,
        "sent and received": Figure(size / MIB, " MiB"),
        "loses below": Figure(8 * size / local.median / 1e9, " Gbit/s"),
    }
    return Row(_TABLE, name, cells)
