"""Launches the padding kernels."""

import functools
import itertools

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cuda.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor
from opwire_kernels.devices.cuda.kernel import (
    Launch,
    Module,
    divisor,
    instance,
    short_divisor,
    struct,
)
from opwire_kernels.ops.padding.folding import Fold, Folding, sum_dtype
from opwire_kernels.ops.padding.geometry import Axis, Mode, Rows
from opwire_kernels.ops.padding.spec import Pad, PadBackward, Padding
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
_SHORT_CALL_WORK = 1 << 28  # A small card does all of it within one launch's time.
_THREAD_WORK = 1 << 15  # Long sums get smaller tiles, since a launch cannot end within a block.
_TABLE_BYTES = 16 << 10  # Very short rows get smaller tiles, so that their table stays this small.
_MAX_32_BIT_SIZE = 1 << 30  # Reflecting doubles an index.

_INDICES = (INT32, INT64)
_BITS = [np.dtype(f"u{size}") for size in (1, 2, 4, 8)]
_FORWARD = Module(
    "ops/padding/cuda/pad.cu",
    [],
    wide=[instance("pad", *types) for types in itertools.product(_BITS, _INDICES)],
)
_BACKWARD = Module(
    "ops/padding/cuda/pad_backward.cu",
    [instance("fold_borders", dtype, sum_dtype(dtype)) for dtype in FLOATS]
    + [instance("fold_borders", sum_dtype(dtype), dtype) for dtype in FLOATS],
    wide=[instance("gather", *types) for types in itertools.product(FLOATS, _INDICES)],
)


def _pad(index: DType, gpu: GpuRun, problem: Pad, x: GpuTensor, y: GpuTensor) -> None:
    if problem.is_copy:
        gpu.copy(y, x)
    else:
        _pad_launch(index, problem).queue(gpu, x, y)


def _gather(
    index: DType, gpu: GpuRun, problem: PadBackward, grad: GpuTensor, x_grad: GpuTensor
) -> None:
    if problem.crop:
        _pad(index, gpu, problem.crop, grad, x_grad)
    else:
        _gather_launch(index, problem).queue(gpu, grad, x_grad)


def _fold(
    gpu: GpuRun, problem: PadBackward, grad: GpuTensor, x_grad: GpuTensor, *scratch: GpuTensor
) -> None:
    for fold, source, target in _FOLDING.passes(problem, grad, x_grad, scratch):
        _fold_launch(fold, source.dtype, target.dtype).queue(gpu, source, target)


@functools.lru_cache(maxsize=256)
def _pad_launch(index: DType, problem: Pad) -> Launch:
    rows, bits = problem.rows, bits_dtype(problem.dtype)
    lengths = [axis.padded_length for axis in (*rows.outer, rows.along)]
    width = lengths[-1] * rows.pixel
    threads = _threads(bits, width, index.itemsize)
    tile = threads * _THREAD_BYTES // bits.itemsize
    description = _rows(index, rows, lengths, rows.body, problem.unpadded, problem.padded, tile)
    return Launch(
        _FORWARD.kernel("pad", bits, index),
        ceil_div(problem.padded.size, tile),
        threads,
        min(2 * tile + rows.finding_work(tile // width), problem.work),
        (description, bits.type(problem.fill)),
        _table_rows(tile, width) * index.itemsize,
    )


@functools.lru_cache(maxsize=256)
def _gather_launch(index: DType, problem: PadBackward) -> Launch:
    rows, itemsize, entry_bytes = problem.rows, problem.dtype.itemsize, 3 * index.itemsize
    lengths = [axis.length for axis in (*rows.outer, rows.along)]
    width = lengths[-1] * rows.pixel
    threads = _threads(problem.dtype, width, entry_bytes)
    row_terms, term_rows = rows.most_terms
    element_work = 1 + row_terms * term_rows + rows.finding_work(max(term_rows - 2, 0))
    tile = threads * min(ceil_div(_THREAD_WORK, element_work), _THREAD_BYTES // itemsize)
    sizes = problem.padded, problem.unpadded, tile
    blocks = ceil_div(problem.unpadded.size, tile)
    return Launch(
        _BACKWARD.kernel("gather", problem.dtype, index),
        blocks,
        threads,
        _block_work(problem.work, blocks, most=tile * element_work),
        (_rows(index, rows, lengths, rows.single_terms, *sizes),),
        _table_rows(tile, width) * entry_bytes,
    )


@functools.lru_cache(maxsize=256)
def _fold_launch(fold: Fold, source: DType, target: DType) -> Launch:
    axes = struct(**fold.source._asdict()), struct(**fold.target._asdict())
    blocks = ceil_div(fold.size, BLOCK)
    return Launch(
        _BACKWARD.kernel("fold_borders", source, target),
        blocks,
        BLOCK,
        _block_work(fold.source_size + fold.size, blocks, most=BLOCK * (1 + fold.most_terms)),
        (fold.size, *axes, divisor(fold.target.padded_length), divisor(fold.inner)),
    )


def _block_work(work: int, blocks: int, *, most: int) -> int:
    """A long call assumes the worst: one launch may get only the longest sums, which adjoin."""
    return most if work > _SHORT_CALL_WORK else ceil_div(work, blocks)


def _threads(dtype: DType, width: int, entry_bytes: int) -> int:
    """Threads in a block: fewer for short rows, since each row takes an entry in shared memory."""
    warp_elements = _WARP * _THREAD_BYTES // dtype.itemsize
    fitting_warps = _TABLE_BYTES // entry_bytes * width // warp_elements
    return max(_WARP, min(fitting_warps * _WARP, BLOCK))


def _table_rows(tile: int, width: int) -> int:
    return ceil_div(tile - 1, width) + 1  # A tile may start in the last column of a row.


def _rows(
    index: DType,
    rows: Rows,
    lengths: list[int],
    plain: tuple[int, int],
    source: TensorSpec,
    result: TensorSpec,
    tile: int,
) -> np.void:
    """The `Rows` of rows.cuh. `lengths` are those of `outer` and `along` in the result."""
    *outer_lengths, along_length = lengths
    start, stop = plain
    unused = MAX_RANK - len(lengths)
    return struct(
        outer=[_axis(index, axis, rows.mode) for axis in (*rows.outer, *[Axis(1)] * unused)],
        outer_lengths=[_divisor(index, length) for length in outer_lengths + [1] * unused],
        along=_axis(index, rows.along, rows.mode),
        pixel=_divisor(index, rows.pixel),
        width=_divisor(index, along_length * rows.pixel),
        plain=struct(start=index.type(start), length=index.type(stop - start)),
        source_size=index.type(source.size),
        result_size=index.type(result.size),
        tile_size=np.int32(tile),
        outer_count=np.int32(len(rows.outer)),
        slope=np.int32(rows.along.repeats(rows.mode).slope),
        repeats=np.int32(rows.mode != Mode.CONSTANT),
    )


def _axis(index: DType, axis: Axis, mode: Mode) -> np.void:
    _, front_base, back_base = axis.repeats(mode)
    fields = {**axis._asdict(), "front_base": front_base, "back_base": back_base}
    return struct(**{name: index.type(value) for name, value in fields.items()})


def _divisor(index: DType, value: int) -> np.void:
    return divisor(value) if index == INT64 else short_divisor(value)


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
