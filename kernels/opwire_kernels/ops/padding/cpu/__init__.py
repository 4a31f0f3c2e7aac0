"""Padding on the CPU."""

import numpy as np

from opwire_kernels.algorithms import Algorithm, always
from opwire_kernels.devices.cpu.copying import copy
from opwire_kernels.devices.cpu.device import CpuRun
from opwire_kernels.devices.cpu.floats import numeric
from opwire_kernels.ops.padding.cpu.axes import plain_rows
from opwire_kernels.ops.padding.cpu.backward import element_at, fold_borders, gather_rows
from opwire_kernels.ops.padding.cpu.forward import pad_rows
from opwire_kernels.ops.padding.folding import Fold, Folding, sum_dtype
from opwire_kernels.ops.padding.geometry import Mode
from opwire_kernels.ops.padding.spec import Pad, PadBackward
from opwire_kernels.tensors import Array, as_bits

_FOLDING = Folding(max_terms=256)
_STRETCH = 2048  # This many sums stay in the first-level cache.


def _pad(cpu: CpuRun, problem: Pad, x: Array, y: Array) -> None:
    if problem.is_copy:
        copy(cpu, y, x)
        return
    rows = problem.rows
    source, target = as_bits(x).reshape(-1), as_bits(y).reshape(-1)
    fill = target.dtype.type(problem.fill)
    arguments = source, target, *plain_rows(rows), rows.mode == Mode.CONSTANT, fill
    cpu.parallel(lambda _, start, stop: pad_rows(start, stop, *arguments), y.size, y.size)


def _gather(cpu: CpuRun, problem: PadBackward, grad: Array, x_grad: Array) -> None:
    if problem.crop:
        _pad(cpu, problem.crop, grad, x_grad)
        return
    source, target = numeric(grad), numeric(x_grad)
    rows, single_terms = plain_rows(problem.rows), problem.rows.single_terms

    # Work is split by terms, since one element may have thousands of times as many as another.
    def task(worker: int, start: int, stop: int) -> None:
        start, stop = element_at(start, target.size, *rows), element_at(stop, target.size, *rows)
        sums = np.empty(_STRETCH, sum_dtype(grad.dtype))
        gather_rows(start, stop, source, target, sums, *rows, single_terms)

    cpu.parallel(task, grad.size, grad.size)


def _fold(cpu: CpuRun, problem: PadBackward, grad: Array, x_grad: Array, *scratch: Array) -> None:
    for fold, source, target in _FOLDING.passes(problem, grad, x_grad, scratch):
        _run_pass(cpu, fold, numeric(source), numeric(target))


def _run_pass(cpu: CpuRun, fold: Fold, source: Array, target: Array) -> None:
    sizes = tuple(fold.source), tuple(fold.target), fold.inner, _FOLDING.max_terms
    work = fold.size * fold.most_terms  # A piece may have nothing but the longest sums.
    cpu.parallel(
        lambda _, start, stop: fold_borders(start, stop, source, target, *sizes), fold.size, work
    )


ALGORITHMS = {
    "pad": (Algorithm("row_copy", _pad, deterministic=True, writes_in_order=always),),
    "pad_backward": (
        Algorithm(
            "gather",
            _gather,
            deterministic=True,
            objection=_FOLDING.gather_objection,
            writes_in_order=always,
        ),
        _FOLDING.algorithm(_fold),
    ),
}
