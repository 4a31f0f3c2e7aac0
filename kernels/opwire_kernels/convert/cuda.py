"""Launches the conversion kernels."""

import functools
import itertools
import math

import numpy as np

from opwire_kernels.algorithms import Algorithm
from opwire_kernels.convert.spec import CAST_DTYPES, Cast, Relayout
from opwire_kernels.convert.transposition import Axis, Transposition
from opwire_kernels.devices.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor
from opwire_kernels.devices.kernel import Module, divisor, instance, struct
from opwire_kernels.tensors import ceil_div, round_up

_VECTORS_PER_THREAD = 4  # cast.cu has the same number.
_WARP = 32
_MIN_TILE_BYTES = 256  # Less would leave a block idle, and could need more blocks than a grid has.

_CAST = Module(
    "convert/cast.cu",
    [],
    wide=[instance("cast", *pair) for pair in itertools.product(CAST_DTYPES, repeat=2)],
)
_RELAYOUT = Module(
    "convert/relayout.cu",
    [instance("transpose_tiles", size, 1) for size in (1, 2, 4, 8)]
    + [instance("move_cells", size) for size in (1, 2, 4, 8)],
    wide=[instance("transpose_tiles", size, VECTOR_BYTES // size) for size in (1, 2, 4, 8, 16)]
    + [instance("move_cells", VECTOR_BYTES)],
)


def _cast(gpu: GpuRun, problem: Cast, x: GpuTensor, y: GpuTensor) -> None:
    if problem.is_copy:
        gpu.copy(y, x)
        return
    threads = ceil_div(max(x.nbytes, y.nbytes), _VECTORS_PER_THREAD * VECTOR_BYTES)
    kernel = _CAST.kernel("cast", x.dtype, y.dtype)
    gpu.launch_over(kernel, threads, x, y, x.size, *problem.coefficients)


def _relayout(gpu: GpuRun, problem: Relayout, x: GpuTensor, y: GpuTensor) -> None:
    transposition = problem.transposition
    if transposition is None:
        gpu.copy(y, x)
        return
    word = math.gcd(transposition.cell_bytes, VECTOR_BYTES)
    if word == transposition.cell_bytes and x.nbytes >= transposition.tiles * _MIN_TILE_BYTES:
        _transpose_tiles(gpu, transposition, x, y)
        return
    words, depth = x.nbytes // word, divisor(transposition.cell_bytes // word)
    kernel = _RELAYOUT.kernel("move_cells", word)
    gpu.launch_over(kernel, words, x, y, _matrices(transposition), depth, words)


def _transpose_tiles(gpu: GpuRun, transposition: Transposition, x: GpuTensor, y: GpuTensor) -> None:
    height, width = transposition.tile
    tile_bytes = height * width * transposition.cell_bytes
    threads = round_up(ceil_div(tile_bytes, _VECTORS_PER_THREAD * VECTOR_BYTES), _WARP)
    gpu.launch(
        _RELAYOUT.kernel("transpose_tiles", transposition.cell_bytes, _vector_cells(transposition)),
        transposition.tiles,
        min(threads, BLOCK),
        x,
        y,
        _matrices(transposition),
        height,
        width,
        *map(divisor, transposition.tile_counts),
        shared=tile_bytes + tile_bytes // 32 + tile_bytes // 1024,  # With the gaps of a `Tile`.
    )


def _vector_cells(transposition: Transposition) -> int:
    """Cells in a 16-byte access if tiles are whole, aligned vectors on both sides, or else 1."""
    cells = VECTOR_BYTES // transposition.cell_bytes
    rows, columns = transposition.rows, transposition.columns
    height, width = transposition.tile
    whole_rows, whole_columns = columns.length % cells == 0, rows.length % cells == 0
    can_load = whole_rows or (whole_columns and rows.source_stride == width)
    can_store = whole_columns or (whole_rows and columns.target_stride == height)
    return cells if can_load and can_store else 1


def _axis(axis: Axis) -> np.void:
    return struct(**{**axis._asdict(), "length": divisor(axis.length)})


@functools.lru_cache(maxsize=256)
def _matrices(transposition: Transposition) -> np.void:
    """The `Transposition` of relayout.cu."""
    return struct(
        batch=[_axis(axis) for axis in transposition.batch],
        rows=_axis(transposition.rows),
        columns=_axis(transposition.columns),
    )


MODULES = (_CAST, _RELAYOUT)
ALGORITHMS = {
    "cast": (Algorithm("elementwise", _cast, deterministic=True),),
    "relayout": (Algorithm("transpose", _relayout, deterministic=True),),
}
