"""Launches the padding kernels."""

import functools
import itertools

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor
from opwire_kernels.devices.kernel import Module, divisor, instance, short_divisor, struct
from opwire_kernels.padding.folding import Folding, sum_dtype
from opwire_kernels.padding.geometry import Axis, Rows
from opwire_kernels.padding.spec import Pad, PadBackward, Padding
from opwire_kernels.tensors import FLOATS, INT32, INT64, MAX_RANK, DType, bits_dtype, ceil_div

_FOLDING = Folding(max_terms=32)
_TILE_BYTES = 4 * BLOCK * VECTOR_BYTES  # rows.cuh has the same tile.
_MAX_32_BIT_SIZE = 1 << 30  # Reflecting doubles an index.

_INDICES = (INT32, INT64)
_BITS = [np.dtype(f"u{size}") for size in (1, 2, 4, 8)]
_FORWARD = Module(
    "padding/pad.cu",
    [],
    wide=[instance("pad", *types) for types in itertools.product(_BITS, _INDICES)],
)
_BACKWARD = Module(
    "padding/pad_backward.cu",
    [instance("fold_borders", dtype, sum_dtype(dtype)) for dtype in FLOATS]
    + [instance("fold_borders", sum_dtype(dtype), dtype) for dtype in FLOATS],
    wide=[instance("gather", *types) for types in itertools.product(FLOATS, _INDICES)],
)


def _pad(index: DType, gpu: GpuRun, problem: Pad, x: GpuTensor, y: GpuTensor) -> None:
    if problem.is_copy:
        gpu.copy(y, x)
        return
    bits = bits_dtype(x.dtype)
    rows = _rows(index, problem.rows, x.size, y.size, result_is_padded=True)
    kernel, tiles = _FORWARD.kernel("pad", bits, index), ceil_div(y.nbytes, _TILE_BYTES)
    gpu.launch(kernel, tiles, BLOCK, x.bits(), y.bits(), rows, bits.type(problem.fill))


def _gather(
    index: DType, gpu: GpuRun, problem: PadBackward, grad: GpuTensor, x_grad: GpuTensor
) -> None:
    if problem.crop:
        _pad(index, gpu, problem.crop, grad, x_grad)
        return
    rows = _rows(index, problem.rows, grad.size, x_grad.size, result_is_padded=False)
    start, stop = map(index.type, problem.rows.single_terms)
    kernel = _BACKWARD.kernel("gather", grad.dtype, index)
    tiles = ceil_div(x_grad.nbytes, _TILE_BYTES)
    gpu.launch(kernel, tiles, BLOCK, grad, x_grad, rows, struct(start=start, stop=stop))


def _fold(
    gpu: GpuRun, problem: PadBackward, grad: GpuTensor, x_grad: GpuTensor, *scratch: GpuTensor
) -> None:
    for fold, source, target in _FOLDING.passes(problem, grad, x_grad, scratch):
        kernel = _BACKWARD.kernel("fold_borders", source.dtype, target.dtype)
        axes = _axis(INT64, fold.source), _axis(INT64, fold.target)
        divisors = divisor(fold.target.padded_length), divisor(fold.inner)
        gpu.launch_over(kernel, fold.size, source, target, fold.size, *axes, *divisors)


def _axis(index: DType, axis: Axis) -> np.void:
    return struct(**{name: index.type(size) for name, size in axis._asdict().items()})


def _divisor(index: DType, value: int) -> np.void:
    return divisor(value) if index == INT64 else short_divisor(value)


@functools.lru_cache(maxsize=256)
def _rows(
    index: DType, rows: Rows, source_size: int, result_size: int, *, result_is_padded: bool
) -> np.void:
    """The `Rows` of rows.cuh."""
    outer = [*rows.outer, *[Axis(1)] * (MAX_RANK - 1 - len(rows.outer))]
    *lengths, along = (
        axis.padded_length if result_is_padded else axis.length for axis in (*outer, rows.along)
    )
    return struct(
        outer=[_axis(index, axis) for axis in outer],
        outer_lengths=[_divisor(index, length) for length in lengths],
        along=_axis(index, rows.along),
        pixel=_divisor(index, rows.pixel),
        width=_divisor(index, along * rows.pixel),
        source_size=index.type(source_size),
        result_size=index.type(result_size),
        outer_count=np.int32(len(rows.outer)),
        mode=np.int32(rows.mode),
    )


def _too_large(problem: Padding, target: Target) -> str | None:
    if problem.padded.size > _MAX_32_BIT_SIZE:
        return f"serves padded tensors of up to {_MAX_32_BIT_SIZE} elements"
    return None


def _gather_objection(problem: PadBackward, target: Target) -> str | None:
    return _too_large(problem, target) or _FOLDING.gather_objection(problem, target)


MODULES = (_FORWARD, _BACKWARD)
ALGORITHMS = {
    "pad": (
        Algorithm(
            "row_copy", functools.partial(_pad, INT32), deterministic=True, objection=_too_large
        ),
        Algorithm("row_copy_64", functools.partial(_pad, INT64), deterministic=True),
    ),
    "pad_backward": (
        Algorithm(
            "gather",
            functools.partial(_gather, INT32),
            deterministic=True,
            objection=_gather_objection,
        ),
        Algorithm(
            "gather_64",
            functools.partial(_gather, INT64),
            deterministic=True,
            objection=_FOLDING.gather_objection,
        ),
        _FOLDING.algorithm(_fold),
    ),
}
