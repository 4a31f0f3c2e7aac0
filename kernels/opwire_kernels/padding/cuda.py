"""Launches the padding kernels."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor
from opwire_kernels.devices.kernel import Kernel, Module, divisor, instance, short_divisor, struct
from opwire_kernels.padding.folding import Folding, sum_dtype
from opwire_kernels.padding.geometry import Axis, Rows
from opwire_kernels.padding.spec import Pad, PadBackward, Padding
from opwire_kernels.tensors import (
    FLOATS,
    INT32,
    INT64,
    MAX_RANK,
    DType,
    TensorSpec,
    bits_dtype,
    ceil_div,
)

_FOLDING = Folding(max_terms=32)
_WARP = 32
_THREAD_BYTES = 4 * VECTOR_BYTES  # rows.cuh has the same number of vectors.
_TABLE_BYTES = 16 << 10  # Very short rows get smaller tiles, so that their table stays this small.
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


class _Launch(NamedTuple):
    """All of a launch but its two tensors. It is kept, since building a struct is slow."""

    kernel: Kernel
    blocks: int
    threads: int
    shared: int
    arguments: tuple[Any, ...]


def _pad(index: DType, gpu: GpuRun, problem: Pad, x: GpuTensor, y: GpuTensor) -> None:
    if problem.is_copy:
        gpu.copy(y, x)
        return
    kernel, blocks, threads, shared, arguments = _pad_launch(index, problem)
    gpu.launch(kernel, blocks, threads, x, y, *arguments, shared=shared)


def _gather(
    index: DType, gpu: GpuRun, problem: PadBackward, grad: GpuTensor, x_grad: GpuTensor
) -> None:
    if problem.crop:
        _pad(index, gpu, problem.crop, grad, x_grad)
        return
    kernel, blocks, threads, shared, arguments = _gather_launch(index, problem)
    gpu.launch(kernel, blocks, threads, grad, x_grad, *arguments, shared=shared)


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
def _pad_launch(index: DType, problem: Pad) -> _Launch:
    rows, bits = problem.rows, bits_dtype(problem.dtype)
    lengths = [axis.padded_length for axis in (*rows.outer, rows.along)]
    blocks = _blocks(problem.padded, lengths[-1] * rows.pixel, entry_bytes=index.itemsize)
    description = _rows(index, rows, lengths, rows.body, problem.unpadded, problem.padded)
    arguments = description, bits.type(problem.fill)
    return _Launch(_FORWARD.kernel("pad", bits, index), *blocks, arguments)


@functools.lru_cache(maxsize=256)
def _gather_launch(index: DType, problem: PadBackward) -> _Launch:
    rows = problem.rows
    lengths = [axis.length for axis in (*rows.outer, rows.along)]
    blocks = _blocks(problem.unpadded, lengths[-1] * rows.pixel, entry_bytes=3 * index.itemsize)
    description = _rows(index, rows, lengths, rows.single_terms, problem.padded, problem.unpadded)
    return _Launch(_BACKWARD.kernel("gather", problem.dtype, index), *blocks, (description,))


def _blocks(result: TensorSpec, width: int, *, entry_bytes: int) -> tuple[int, int, int]:
    """The blocks, the threads of each, and its shared bytes: an entry for each row of its tile."""
    warp_elements = _WARP * _THREAD_BYTES // result.dtype.itemsize
    fitting_warps = _TABLE_BYTES // entry_bytes * width // warp_elements
    warps = max(1, min(fitting_warps, BLOCK // _WARP))
    tile = warps * warp_elements
    rows = ceil_div(tile - 1, width) + 1  # A tile may start in the last column of a row.
    return ceil_div(result.size, tile), warps * _WARP, rows * entry_bytes


def _rows(
    index: DType,
    rows: Rows,
    lengths: list[int],
    plain: tuple[int, int],
    source: TensorSpec,
    result: TensorSpec,
) -> np.void:
    """The `Rows` of rows.cuh. `lengths` are those of `outer` and `along` in the result."""
    *outer_lengths, along_length = lengths
    start, stop = plain
    unused = MAX_RANK - len(lengths)
    return struct(
        outer=[_axis(index, axis) for axis in rows.outer] + [_axis(index, Axis(1))] * unused,
        outer_lengths=[_divisor(index, length) for length in outer_lengths + [1] * unused],
        along=_axis(index, rows.along),
        pixel=_divisor(index, rows.pixel),
        width=_divisor(index, along_length * rows.pixel),
        plain=struct(start=index.type(start), length=index.type(stop - start)),
        source_size=index.type(source.size),
        result_size=index.type(result.size),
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
