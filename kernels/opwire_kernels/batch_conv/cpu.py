"""Batch convolution on the CPU: a thread sums a tile of results, then finishes it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.batch_conv.cpu_block import BLOCK_CHANNELS, BLOCK_PIXELS
from opwire_kernels.batch_conv.cpu_correlate import PIECE_SIDE, correlate
from opwire_kernels.batch_conv.cpu_epilogue import finish
from opwire_kernels.batch_conv.cpu_gemm import CHUNK_DEPTH, gemm
from opwire_kernels.batch_conv.cpu_tiles import Axis, Geometry, Tile
from opwire_kernels.batch_conv.spec import ACTIVATIONS, BatchConv
from opwire_kernels.devices.cpu import CpuRun
from opwire_kernels.tensors import FLOAT32, Array, Shape, TensorSpec, ceil_div, round_up, spec

_MAX_TILE_CHANNELS = 256
_MIN_TILE_PIXELS = 64  # Fewer would not repay gathering the filters.
_MAX_TILE_PIXELS = 1024  # of one convolution
_MAX_TILE_SUMS = 1 << 16
_MAX_TILE_WORK = 1 << 27
_MAX_CORRELATE_CHANNELS = 4


@dataclass(frozen=True)
class _Tiling:
    """Both shapes are (convolutions, channels, rows, columns)."""

    whole: Shape
    tile: Shape
    pitch: int

    @functools.cached_property
    def counts(self) -> Shape:
        return tuple(map(ceil_div, self.whole, self.tile))

    def __getitem__(self, number: int) -> Tile:
        fields = [self.pitch]
        for axis in reversed(range(4)):
            number, position = divmod(number, self.counts[axis])
            first = position * self.tile[axis]
            fields[:0] = first, min(self.tile[axis], self.whole[axis] - first)
        return Tile(*fields)


def _even_share(length: int, most: int) -> int:
    """The size of the fewest equal parts that are no larger than `most`, or than 1."""
    return ceil_div(length, ceil_div(length, max(1, most)))


def _tiling(problem: BatchConv, target: Target) -> _Tiling:
    height, width = problem.window.output
    results = min(
        _MAX_TILE_SUMS,
        _MAX_TILE_WORK // problem.depth,
        ceil_div(problem.result.size, target.threads),
    )
    fewest_pixels = min(height * width, _MIN_TILE_PIXELS)
    channels = _even_share(problem.out_channels, min(_MAX_TILE_CHANNELS, results // fewest_pixels))
    pixels = min(results // channels, _MAX_TILE_PIXELS)
    rows, columns = _even_share(height, pixels // width), _even_share(width, pixels)
    # An odd number of blocks, since lines a power of two apart would evict each other.
    pitch = (ceil_div(rows * columns, BLOCK_PIXELS) | 1) * BLOCK_PIXELS
    convolutions = _even_share(problem.convolutions, results // (channels * pitch))
    whole = problem.convolutions, problem.out_channels, height, width
    return _Tiling(whole, (convolutions, channels, rows, columns), pitch)


def _geometry(problem: BatchConv) -> Geometry:
    window = problem.window
    down, across = (
        Axis(window.input[axis], window.filter[axis], window.output[axis], *problem.walk(axis))
        for axis in range(2)
    )
    return Geometry(problem.layout.pack, problem.in_channels, problem.out_channels, down, across)


def _workspace(
    scratch: Callable[[BatchConv, _Tiling], tuple[TensorSpec, ...]],
    problem: BatchConv,
    target: Target,
) -> tuple[TensorSpec, ...]:
    """Sums, a line of values and the kernel's scratch, for as many threads as fit."""
    tiling = _tiling(problem, target)
    lines = tiling.tile[0] * tiling.tile[1] + BLOCK_CHANNELS - 1
    sums, values = spec(lines * tiling.pitch, problem.sum_dtype), spec(tiling.pitch, FLOAT32)
    arrays = sums, values, *scratch(problem, tiling)
    affordable = target.workspace_budget // sum(array.nbytes for array in arrays)
    workers = max(1, min(target.threads, math.prod(tiling.counts), affordable))
    return tuple(spec((workers, array.size), array.dtype) for array in arrays)


def _run(
    sum_tile: Callable[..., None],
    cpu: CpuRun,
    problem: BatchConv,
    x: Array,
    weight: Array,
    bias: Array | None,
    z: Array | None,
    y: Array,
    *workspace: Array,
) -> None:
    tiling, geometry = _tiling(problem, cpu.target), _geometry(problem)
    x, weight, y = x.reshape(-1), weight.reshape(-1), y.reshape(-1)
    bias = np.empty(0, problem.sum_dtype) if bias is None else bias.reshape(-1)
    z = np.empty(0, y.dtype) if z is None else z.reshape(-1)
    rules = problem.bias_per_element, ACTIVATIONS.index(problem.activation), problem.scales

    def task(worker: int, start: int, stop: int) -> None:
        sums, values, *scratch = (array[worker] for array in workspace)
        for number in range(start, stop):
            tile = tiling[number]
            sum_tile(sums, x, weight, geometry, tile, *scratch)
            finish(y, sums, bias, z, geometry, tile, values, *rules)

    cpu.parallel(task, math.prod(tiling.counts), problem.work, workers=len(workspace[0]))


def _gemm_scratch(problem: BatchConv, tiling: _Tiling) -> tuple[TensorSpec, ...]:
    depth = min(problem.depth, CHUNK_DEPTH)
    lengths = round_up(tiling.tile[1], BLOCK_CHANNELS), tiling.pitch
    return tuple(spec(depth * length, problem.sum_dtype) for length in lengths)


def _correlate_scratch(problem: BatchConv, tiling: _Tiling) -> tuple[TensorSpec, ...]:
    height, width = (min(length, PIECE_SIDE) for length in problem.window.filter)
    patch = spec((tiling.tile[2] + height - 1) * (tiling.tile[3] + width - 1), FLOAT32)
    return patch, patch


def _correlate_objection(problem: BatchConv, target: Target) -> str | None:
    if problem.window.taps == 1 or problem.window.dilation != (1, 1):
        return "needs a filter larger than 1x1, and dilation 1"
    if problem.out_channels > _MAX_CORRELATE_CHANNELS:
        return f"needs at most {_MAX_CORRELATE_CHANNELS} output channels in each group"
    return None


ALGORITHMS = {
    "batch_conv_bias": (
        Algorithm(
            "correlate",
            functools.partial(_run, correlate),
            deterministic=True,
            objection=_correlate_objection,
            workspace=functools.partial(_workspace, _correlate_scratch),
        ),
        Algorithm(
            "gemm",
            functools.partial(_run, gemm),
            deterministic=True,
            workspace=functools.partial(_workspace, _gemm_scratch),
        ),
    )
}
