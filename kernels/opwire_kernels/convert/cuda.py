"""Launches the conversion kernels."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from opwire_kernels.algorithms import Algorithm
from opwire_kernels.convert.spec import CAST_DTYPES, Cast, Relayout
from opwire_kernels.convert.tiling import Step, Stride, Tiling
from opwire_kernels.convert.transposition import Axis, Transposition
from opwire_kernels.devices.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor
from opwire_kernels.devices.kernel import Kernel, Module, divisor, instance, short_divisor, struct
from opwire_kernels.tensors import ceil_div

_VECTORS_PER_THREAD = 4  # cast.cu has the same number.
_MIN_TILE_BYTES = 256  # Less would leave a block idle, and could need more blocks than a grid has.

_CAST = Module(
    "convert/cast.cu",
    [],
    wide=[instance("cast", *pair) for pair in itertools.product(CAST_DTYPES, repeat=2)],
)
_WORDS = (1, 2, 4, 8, VECTOR_BYTES)
_DIRECTIONS = (True, False)
_RELAYOUT = Module(
    "convert/relayout.cu",
    [instance("transpose_tiles", size, 1, to) for size in _WORDS for to in _DIRECTIONS]
    + [instance("move_cells", size) for size in _WORDS],
    wide=[
        instance("transpose_tiles", size, VECTOR_BYTES // size, to)
        for size in _WORDS
        for to in _DIRECTIONS
    ]
    + [instance("move_cells", VECTOR_BYTES)],
)


class _Launch(NamedTuple):
    """All of a launch but its two tensors. It is kept, since building a struct is slow."""

    kernel: Kernel
    blocks: int
    threads: int
    shared: int
    arguments: tuple[Any, ...]


def _cast(gpu: GpuRun, problem: Cast, x: GpuTensor, y: GpuTensor) -> None:
    if problem.is_copy:
        gpu.copy(y, x)
        return
    threads = ceil_div(max(x.nbytes, y.nbytes), _VECTORS_PER_THREAD * VECTOR_BYTES)
    kernel = _CAST.kernel("cast", x.dtype, y.dtype)
    gpu.launch_over(kernel, threads, x, y, x.size, *problem.coefficients)


def _relayout(gpu: GpuRun, problem: Relayout, x: GpuTensor, y: GpuTensor) -> None:
    if problem.transposition is None:
        gpu.copy(y, x)
        return
    kernel, blocks, threads, shared, arguments = _launch(problem.transposition, x.nbytes)
    gpu.launch(kernel, blocks, threads, x, y, *arguments, shared=shared)


@functools.lru_cache(maxsize=256)
def _launch(transposition: Transposition, size: int) -> _Launch:
    word = math.gcd(transposition.cell_bytes, VECTOR_BYTES)
    if word == transposition.cell_bytes:
        tiling = Tiling.of(transposition)
        if size >= tiling.tiles * _MIN_TILE_BYTES:
            return _tile_launch(tiling)
    words, depth = size // word, divisor(transposition.cell_bytes // word)
    arguments = _matrices(transposition), depth, words
    return _Launch(
        _RELAYOUT.kernel("move_cells", word), ceil_div(words, BLOCK), BLOCK, 0, arguments
    )


def _tile_launch(tiling: Tiling) -> _Launch:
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
    return _Launch(
        kernel, tiling.tiles, tiling.threads, tiling.groups * tiling.pitch, (description,)
    )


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


MODULES = (_CAST, _RELAYOUT)
ALGORITHMS = {
    "cast": (Algorithm("elementwise", _cast, deterministic=True),),
    "relayout": (Algorithm("transpose", _relayout, deterministic=True),),
}
