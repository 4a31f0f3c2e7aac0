"""Launches the padding kernels."""

import functools

import numpy as np

from opwire_kernels.algorithms import Algorithm
from opwire_kernels.devices.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor
from opwire_kernels.devices.kernel import Module, divisor, instance, struct
from opwire_kernels.padding.folding import Folding, sum_dtype
from opwire_kernels.padding.geometry import Axis, Rows
from opwire_kernels.padding.spec import Pad, PadBackward
from opwire_kernels.tensors import FLOATS, MAX_RANK, bits_dtype, ceil_div

_FOLDING = Folding(max_terms=32)
_TILE_BYTES = 4 * BLOCK * VECTOR_BYTES  # rows.cuh has the same tile.

_FORWARD = Module(
    "padding/pad.cu", [], wide=[instance("pad", np.dtype(f"u{size}")) for size in (1, 2, 4, 8)]
)
_BACKWARD = Module(
    "padding/pad_backward.cu",
    [instance("fold_borders", dtype, sum_dtype(dtype)) for dtype in FLOATS]
    + [instance("fold_borders", sum_dtype(dtype), dtype) for dtype in FLOATS],
    wide=[instance("gather", dtype) for dtype in FLOATS],
)


def _pad(gpu: GpuRun, problem: Pad, x: GpuTensor, y: GpuTensor) -> None:
    if problem.is_copy:
        gpu.copy(y, x)
        return
    bits = bits_dtype(x.dtype)
    rows = _rows(problem.rows, x.size, y.size, result_is_padded=True)
    arguments = x.bits(), y.bits(), rows, bits.type(problem.fill)
    gpu.launch(_FORWARD.kernel("pad", bits), ceil_div(y.nbytes, _TILE_BYTES), BLOCK, *arguments)


def _gather(gpu: GpuRun, problem: PadBackward, grad: GpuTensor, x_grad: GpuTensor) -> None:
    if problem.crop:
        _pad(gpu, problem.crop, grad, x_grad)
        return
    rows = _rows(problem.rows, grad.size, x_grad.size, result_is_padded=False)
    start, stop = problem.rows.single_terms
    kernel, tiles = _BACKWARD.kernel("gather", grad.dtype), ceil_div(x_grad.nbytes, _TILE_BYTES)
    gpu.launch(kernel, tiles, BLOCK, grad, x_grad, rows, struct(start=start, stop=stop))


def _fold(
    gpu: GpuRun, problem: PadBackward, grad: GpuTensor, x_grad: GpuTensor, *scratch: GpuTensor
) -> None:
    for fold, source, target in _FOLDING.passes(problem, grad, x_grad, scratch):
        kernel = _BACKWARD.kernel("fold_borders", source.dtype, target.dtype)
        axes = _axis(fold.source), _axis(fold.target)
        divisors = divisor(fold.target.padded_length), divisor(fold.inner)
        gpu.launch_over(kernel, fold.size, source, target, fold.size, *axes, *divisors)


def _axis(axis: Axis) -> np.void:
    return struct(**axis._asdict())


@functools.lru_cache(maxsize=256)
def _rows(rows: Rows, source_size: int, result_size: int, *, result_is_padded: bool) -> np.void:
    """The `Rows` of rows.cuh."""
    outer = [*rows.outer, *[Axis(1)] * (MAX_RANK - 1 - len(rows.outer))]
    *lengths, along = (
        axis.padded_length if result_is_padded else axis.length for axis in (*outer, rows.along)
    )
    return struct(
        outer=[_axis(axis) for axis in outer],
        outer_lengths=[divisor(length) for length in lengths],
        outer_count=len(rows.outer),
        along=_axis(rows.along),
        pixel=divisor(rows.pixel),
        width=divisor(along * rows.pixel),
        mode=int(rows.mode),
        source_size=source_size,
        result_size=result_size,
    )


MODULES = (_FORWARD, _BACKWARD)
ALGORITHMS = {
    "pad": (Algorithm("row_copy", _pad, deterministic=True),),
    "pad_backward": _FOLDING.algorithms(gather=_gather, fold=_fold),
}
