"""Launches the conversion kernels."""

import functools
import itertools
import math

import numpy as np

from opwire_kernels.algorithms import Algorithm
from opwire_kernels.devices.cuda.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor
from opwire_kernels.devices.cuda.kernel import (
    Launch,
    Module,
    divisor,
    instance,
    short_divisor,
    struct,
)
from opwire_kernels.ops.convert.cuda.tiling import Step, Stride, Tiling
from opwire_kernels.ops.convert.spec import COMMON_DTYPES, Cast, Relayout
from opwire_kernels.ops.convert.transposition import Axis, Transposition
from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, FLOATS, INT64, DType, ceil_div

_VECTORS_PER_THREAD = 4  # cast.cu has the same number.
# cast_any.cu has the same number, and the same order of dtypes.
_ELEMENTS_PER_THREAD = 8
_DTYPE_CODES = (
    *("float16", "bfloat16", "float32", "float64"),
    *("bool", "uint8", "int8", "uint16", "int16", "int32", "int64"),
)
_MIN_TILE_BYTES = 256  # Less would leave a block idle, and could need more blocks than a grid has.

_CAST = Module(
    "ops/convert/cuda/cast.cu",
    [],
    wide=[instance("cast", *pair) for pair in itertools.product(COMMON_DTYPES, repeat=2)],
)
_CAST_ANY = Module("ops/convert/cuda/cast_any.cu", ["cast_any"])
_WORDS = (1, 2, 4, 8, VECTOR_BYTES)
_DIRECTIONS = (True, False)
_RELAYOUT = Module(
    "ops/convert/cuda/relayout.cu",
    [instance("transpose_tiles", size, 1, to) for size in _WORDS for to in _DIRECTIONS]
    + [instance("move_cells", size) for size in _WORDS],
    wide=[
        instance("transpose_tiles", size, VECTOR_BYTES // size, to)
        for size in _WORDS
        for to in _DIRECTIONS
    ]
    + [instance("move_cells", VECTOR_BYTES)],
)


def convert(gpu: GpuRun, x: GpuTensor, y: GpuTensor) -> None:
    """A plain cast, as a step of another operator. Both tensors have one size."""
    with gpu.moving():
        _cast(gpu, Cast(x, y, 1, 0), x, y)


def _cast(gpu: GpuRun, problem: Cast, x: GpuTensor, y: GpuTensor) -> None:
    if problem.is_copy:
        gpu.copy(y, x)
        return
    arguments: list[object] = [x.size, *problem.coefficients]
    if problem.is_common:
        kernel = _CAST.kernel("cast", x.dtype, y.dtype)
        tile = BLOCK * _VECTORS_PER_THREAD * VECTOR_BYTES // max(x.dtype.itemsize, y.dtype.itemsize)
    else:
        kernel = _CAST_ANY.kernel("cast_any")
        arguments.append(_any_cast(x.dtype, y.dtype, problem.is_plain))
        tile = BLOCK * _ELEMENTS_PER_THREAD
    gpu.launch_in_slices(kernel, ceil_div(x.size, tile), BLOCK, 2 * tile, x, y, *arguments)


@functools.cache
def _any_cast(source: DType, target: DType, is_plain: bool) -> np.void:
    """The `AnyCast` of cast_any.cu."""
    limits = np.iinfo(target if np.issubdtype(target, np.integer) else INT64)
    # An int64 that went through a double to a smaller float would be rounded twice.
    rounds_integers = source not in FLOATS and target in (FLOAT32, FLOAT16, BFLOAT16)
    return struct(
        lowest=limits.min,
        highest=limits.max,
        source=np.int32(_DTYPE_CODES.index(source.name)),
        target=np.int32(_DTYPE_CODES.index(target.name)),
        through_float=rounds_integers or not is_plain,
    )


def _relayout(gpu: GpuRun, problem: Relayout, x: GpuTensor, y: GpuTensor) -> None:
    if problem.transposition is None:
        gpu.copy(y, x)
    else:
        _relayout_launch(problem.transposition, x.nbytes, problem.work).queue(gpu, x, y)


@functools.lru_cache(maxsize=256)
def _relayout_launch(transposition: Transposition, size: int, work: int) -> Launch:
    word = math.gcd(transposition.cell_bytes, VECTOR_BYTES)
    if word == transposition.cell_bytes:
        tiling = Tiling.of(transposition)
        if size >= tiling.tiles * _MIN_TILE_BYTES:
            return _tile_launch(tiling, work)
    words, depth = size // word, divisor(transposition.cell_bytes // word)
    blocks, arguments = ceil_div(words, BLOCK), (_matrices(transposition), depth, words)
    kernel = _RELAYOUT.kernel("move_cells", word)
    return Launch(kernel, blocks, BLOCK, ceil_div(work, blocks), arguments)


def _tile_launch(tiling: Tiling, work: int) -> Launch:
    to_planes, cell_bytes, lines, planes, batch = tiling.matrices
    description = struct(  # The `Tiling` of tiles.cuh.
        down=_digit(tiling.down),
        across=_digit(tiling.across),
        batch=[_digit(step) for step in batch],
        line_bytes=lines.in_lines,
        plane_bytes=planes.in_planes,
        through_lines=_stride(tiling.through_lines),
        through_planes=_stride(tiling.through_planes),
        width=short_divisor(tiling.width),
        groups_at_once=short_divisor(tiling.groups_at_once),
        groups=np.int32(tiling.groups),
        last_groups=np.int32((tiling.all_groups - 1) % tiling.groups + 1),
        last_width=np.int32((planes.length - 1) % tiling.width + 1),
        pitch=np.int32(tiling.pitch),
        line_starts=np.arange(VECTOR_BYTES, dtype=np.int32) * (tiling.width * cell_bytes),
    )
    kernel = _RELAYOUT.kernel("transpose_tiles", cell_bytes, tiling.vector_cells, to_planes)
    tile_work, shared = ceil_div(work, tiling.tiles), tiling.groups * tiling.pitch
    return Launch(kernel, tiling.tiles, tiling.threads, tile_work, (description,), shared)


def _stride(stride: Stride) -> np.void:
    distance, in_shared, in_tensor = stride
    return struct(distance=np.int32(distance), in_shared=np.int32(in_shared), in_tensor=in_tensor)


def _digit(step: Step) -> np.void:
    return struct(**{**step._asdict(), "length": short_divisor(step.length)})


def _axis(axis: Axis) -> np.void:
    return struct(**{**axis._asdict(), "length": divisor(axis.length)})


def _matrices(transposition: Transposition) -> np.void:
    """The `Transposition` of relayout.cu."""
    return struct(
        batch=[_axis(axis) for axis in transposition.batch],
        rows=_axis(transposition.rows),
        columns=_axis(transposition.columns),
    )


MODULES = (_CAST, _CAST_ANY, _RELAYOUT)
ALGORITHMS = {
    "cast": (Algorithm("elementwise", _cast, deterministic=True),),
    "relayout": (Algorithm("transpose", _relayout, deterministic=True),),
}
