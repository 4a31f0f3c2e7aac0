"""Batch convolution on the CPU: a thread sums a tile of results, then finishes it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.batch_conv import cpu_kernels
from opwire_kernels.batch_conv.cpu_kernels import EXACT_DEPTH, PIECE_SIDE, Axis, Geometry, Tile
from opwire_kernels.batch_conv.spec import ACTIVATIONS, BatchConv
from opwire_kernels.devices.cpu import CpuRun
from opwire_kernels.tensors import FLOAT32, Array, Shape, TensorSpec, ceil_div, spec

_MAX_TILE_CHANNELS = 256
_MAX_TILE_PIXELS = 2048
_MAX_TILE_ELEMENTS = 1 << 19  # of its columns, so that they stay in the cache
_MAX_TILE_WORK = 1 << 26
_MAX_CORRELATE_CHANNELS = 4


@dataclass(frozen=True)
class _Tiling:
    """Both shapes are (convolutions, channels, rows, columns)."""

    whole: Shape
    tile: Shape

    @functools.cached_property
    def counts(self) -> Shape:
        return tuple(map(ceil_div, self.whole, self.tile))

    def __getitem__(self, number: int) -> Tile:
        bounds: list[int] = []
        for axis in reversed(range(4)):
            number, position = divmod(number, self.counts[axis])
            first = position * self.tile[axis]
            bounds[:0] = first, min(self.tile[axis], self.whole[axis] - first)
        return Tile(*bounds)


def _even_share(length: int, most: int) -> int:
    """The size of the fewest equal parts that are no larger than `most`, or than 1."""
    return ceil_div(length, ceil_div(length, max(1, most)))


@dataclass(frozen=True)
class _Method:
    """One way to fill a tile's sums."""

    # (problem) -> floats of scratch that one pixel of a tile takes
    footprint: Callable[[BatchConv], int]
    # (problem, tile shape) -> the lengths of its float32 scratch arrays
    scratch: Callable[[BatchConv, Shape], Shape]
    # (sums, x, weight, geometry, tile, *scratch), all arrays flat
    fill: Callable[..., None]

    def tiling(self, problem: BatchConv, target: Target) -> _Tiling:
        height, width = problem.window.output
        channels = _even_share(problem.out_channels, _MAX_TILE_CHANNELS)
        pixels = min(
            _MAX_TILE_ELEMENTS // max(self.footprint(problem), channels),
            _MAX_TILE_WORK // (channels * problem.depth),
            ceil_div(problem.result.size, channels * target.threads),
        )
        columns = _even_share(width, min(pixels, _MAX_TILE_PIXELS))
        rows = _even_share(height, min(pixels, _MAX_TILE_PIXELS) // width)
        # Small images go several to a tile. Their filters then take as much room as their pixels.
        convolutions = _even_share(problem.convolutions, pixels // max(height * width, channels))
        whole = problem.convolutions, problem.out_channels, height, width
        return _Tiling(whole, (convolutions, channels, rows, columns))

    def workspace(self, problem: BatchConv, target: Target) -> tuple[TensorSpec, ...]:
        """Sums, a line of values and the method's scratch, for as many threads as fit."""
        tiling = self.tiling(problem, target)
        tile = tiling.tile
        lengths = math.prod(tile), tile[2] * tile[3], *self.scratch(problem, tile)
        affordable = target.workspace_budget // (sum(lengths) * FLOAT32.itemsize)
        workers = max(1, min(target.threads, math.prod(tiling.counts), affordable))
        sums, *floats = ((workers, length) for length in lengths)
        return spec(sums, problem.sum_dtype), *(spec(shape, FLOAT32) for shape in floats)

    def run(
        self,
        cpu: CpuRun,
        problem: BatchConv,
        x: Array,
        weight: Array,
        bias: Array | None,
        z: Array | None,
        y: Array,
        *workspace: Array,
    ) -> None:
        tiling, geometry = self.tiling(problem, cpu.target), _geometry(problem)
        operands = x.reshape(-1), weight.reshape(-1)
        bias = np.empty(0, problem.sum_dtype) if bias is None else bias.reshape(-1)
        z = np.empty(0, y.dtype) if z is None else z.reshape(-1)
        rules = problem.bias_per_element, ACTIVATIONS.index(problem.activation), problem.scales

        def task(worker: int, start: int, stop: int) -> None:
            sums, values, *scratch = (array[worker] for array in workspace)
            for number in range(start, stop):
                tile = tiling[number]
                self.fill(sums, *operands, geometry, tile, *scratch)
                cpu_kernels.finish(y.reshape(-1), sums, bias, z, geometry, tile, values, *rules)

        tiles = math.prod(tiling.counts)
        cpu.parallel(task, tiles, problem.work, workers=len(workspace[0]), blas=True)


def _geometry(problem: BatchConv) -> Geometry:
    window = problem.window
    down, across = (
        Axis(window.input[axis], window.filter[axis], window.output[axis], *problem.walk(axis))
        for axis in range(2)
    )
    return Geometry(problem.layout.pack, problem.in_channels, problem.out_channels, down, across)


def _chunk_depth(problem: BatchConv) -> int:
    return min(problem.depth, EXACT_DEPTH)


def _matmul_scratch(problem: BatchConv, tile: Shape) -> Shape:
    convolutions, channels, rows, columns = tile
    depth = convolutions * _chunk_depth(problem)
    return depth * channels, depth * rows * columns, math.prod(tile)


def _matmul(
    sums: Array,
    x: Array,
    weight: Array,
    geometry: Geometry,
    tile: Tile,
    widened: Array,
    columns: Array,
    products: Array,
) -> None:
    depth = geometry.in_channels * geometry.down.filter * geometry.across.filter
    filters = weight.reshape(-1, geometry.out_channels, depth)[
        tile.first_convolution : tile.first_convolution + tile.convolutions,
        tile.first_channel : tile.first_channel + tile.channels,
    ]
    pixels = tile.rows * tile.columns
    result = _front(products, tile.convolutions, tile.channels, pixels)
    for first in range(0, depth, EXACT_DEPTH):
        last = min(first + EXACT_DEPTH, depth)
        left = _front(widened, tile.convolutions, tile.channels, last - first)
        left[...] = filters[:, :, first:last]
        cpu_kernels.gather_columns(columns, x, geometry, tile, first, last)
        with np.errstate(all="ignore"):  # Overflow and NaN are legal data.
            np.matmul(left, _front(columns, tile.convolutions, last - first, pixels), out=result)
        cpu_kernels.accumulate(sums, products, result.size, first == 0)


def _front(scratch: Array, *shape: int) -> Array:
    return scratch[: math.prod(shape)].reshape(shape)


def _correlate_scratch(problem: BatchConv, tile: Shape) -> Shape:
    height, width = (min(length, PIECE_SIDE) for length in problem.window.filter)
    patch = (tile[2] + height - 1) * (tile[3] + width - 1)
    return patch, patch


def _correlate_objection(problem: BatchConv, target: Target) -> str | None:
    if problem.window.taps == 1 or problem.window.dilation != (1, 1):
        return "needs a filter larger than 1x1, and dilation 1"
    if problem.out_channels > _MAX_CORRELATE_CHANNELS:
        return f"needs at most {_MAX_CORRELATE_CHANNELS} output channels in each group"
    return None


_CORRELATE = _Method(lambda problem: 1, _correlate_scratch, cpu_kernels.correlate)
_MATMUL = _Method(_chunk_depth, _matmul_scratch, _matmul)

ALGORITHMS = {
    "batch_conv_bias": (
        Algorithm(
            "correlate",
            _CORRELATE.run,
            deterministic=True,
            objection=_correlate_objection,
            workspace=_CORRELATE.workspace,
        ),
        Algorithm("matmul", _MATMUL.run, deterministic=True, workspace=_MATMUL.workspace),
    )
}
