"""Cuts a call into tiles of results, and the sums of a tile into parts that each take little time.

A kernel adds to a tile's sums in steps. What a step costs is estimated in vectorised multiply-adds,
of which a core does some thirty in a nanosecond.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from opwire_kernels.algorithms import Target
from opwire_kernels.ops.batch_conv.cpu.correlate import PIECE_SIDE
from opwire_kernels.ops.batch_conv.cpu.gemm import CHUNK_DEPTH
from opwire_kernels.ops.batch_conv.cpu.tiles import BLOCK_CHANNELS, BLOCK_PIXELS, Tile
from opwire_kernels.ops.batch_conv.spec import BatchConv
from opwire_kernels.tensors import Shape, ceil_div, round_up

_MAX_TILE_CHANNELS = 256
_MIN_TILE_PIXELS = 64  # With fewer, gathering the filters would take most of the time.
_MAX_TILE_PIXELS = 1024  # of one convolution
_MAX_TILE_SUMS = 1 << 16
# A deep filter gets smaller tiles, which threads share more evenly. Tiny tiles are slow, though,
# so they are only for a call that is short of workspace.
_TILE_WORK = 1 << 27
_EFFICIENT_TILE_SUMS = 1 << 12
_WORKSPACE_PER_SUM = 1 << 10  # Bytes, at most.

_PART_COST = 1 << 25  # About a millisecond.
_ELEMENT_COST = 32  # Of reading one weight or pixel.
_LOOP_COST = 512  # Of starting on a row, or on a tap.
_FLOAT_COST = 4  # Denormals can make a product a hundred times as slow, so float parts are shorter.
_LINE_ELEMENTS = 16  # Pixels that are further apart than this cost no more.


class Steps(NamedTuple):
    """Of one convolution in one tile."""

    number: int
    cost: int  # of each


# (problem, channels, rows, columns) of a tile
CountSteps = Callable[[BatchConv, int, int, int], Steps]


@dataclass(frozen=True)
class Tiling:
    """Both shapes are (convolutions, channels, rows, columns)."""

    whole: Shape
    tile: Shape
    pitch: int
    steps: int
    part_steps: int

    @functools.cached_property
    def _counts(self) -> Shape:
        return tuple(map(ceil_div, self.whole, self.tile))

    @property
    def tiles(self) -> int:
        return math.prod(self._counts)

    def __getitem__(self, number: int) -> Tile:
        fields = [self.pitch]
        for axis in reversed(range(4)):
            number, position = divmod(number, self._counts[axis])
            first = position * self.tile[axis]
            fields[:0] = first, min(self.tile[axis], self.whole[axis] - first)
        return Tile(*fields)


def cut(problem: BatchConv, target: Target, count_steps: CountSteps) -> Tiling:
    height, width = problem.window.output
    efficient = min(_EFFICIENT_TILE_SUMS, target.workspace_budget // _WORKSPACE_PER_SUM)
    results = min(
        _MAX_TILE_SUMS,
        max(_TILE_WORK // problem.depth, efficient, BLOCK_PIXELS),
        ceil_div(problem.result.size, target.threads),
    )
    fewest_pixels = min(height * width, _MIN_TILE_PIXELS)
    channels = _even_share(problem.out_channels, min(_MAX_TILE_CHANNELS, results // fewest_pixels))
    pixels = min(results // channels, _MAX_TILE_PIXELS)
    # `correlate` also multiplies in a margin beside each row, which may be most of a narrow tile.
    most_rows = min(pixels // width, 2 * _MAX_TILE_PIXELS // (width + margins(problem)[1]))
    rows, columns = _even_share(height, most_rows), _even_share(width, pixels)
    # An odd number of blocks, since lines a power of two apart evict each other from the cache.
    pitch = (ceil_div(rows * columns, BLOCK_PIXELS) | 1) * BLOCK_PIXELS
    steps = count_steps(problem, channels, rows, columns)
    part_steps = _even_share(steps.number, _PART_COST // steps.cost)
    most_convolutions = min(results // (channels * pitch), _PART_COST // math.prod(steps))
    tile = _even_share(problem.convolutions, most_convolutions), channels, rows, columns
    whole = problem.convolutions, problem.out_channels, height, width
    return Tiling(whole, tile, pitch, steps.number, part_steps)


def gemm_steps(problem: BatchConv, channels: int, rows: int, columns: int) -> Steps:
    """A step is a chunk of operands."""
    operands = ceil_div(problem.in_channels, 2 if problem.quantised else 1) * problem.window.taps
    products = round_up(channels, BLOCK_CHANNELS) * round_up(rows * columns, BLOCK_PIXELS)
    cost = _cost(problem, products, rows, columns) + channels * _ELEMENT_COST + 2 * _LOOP_COST
    return Steps(ceil_div(operands, CHUNK_DEPTH), min(operands, CHUNK_DEPTH) * cost)


def correlate_steps(problem: BatchConv, channels: int, rows: int, columns: int) -> Steps:
    """A step is a piece of one input channel's filter."""
    pieces = 1
    for length, stride in zip(problem.window.filter, problem.window.stride, strict=True):
        pieces *= min(stride, length) * ceil_div(length, PIECE_SIDE * stride)
    down, across = margins(problem)
    taps = (down + 1) * (across + 1)
    products = channels * taps * rows * (columns + across)
    loops = channels * (taps + rows + 4)
    cost = _cost(problem, products, rows + down, columns + across) + loops * _LOOP_COST
    return Steps(pieces * problem.in_channels, cost)


def margins(problem: BatchConv) -> tuple[int, ...]:
    """The rows and columns by which the patch under a piece of the filter exceeds the tile."""
    axes = zip(problem.window.filter, problem.window.stride, strict=True)
    return tuple(min(ceil_div(length, stride), PIECE_SIDE) - 1 for length, stride in axes)


def _cost(problem: BatchConv, products: int, rows: int, columns: int) -> int:
    """Of reading a grid of pixels, and multiplying."""
    pixel_cost = _ELEMENT_COST * min(problem.window.stride[1], _LINE_ELEMENTS)
    reading = rows * (_LOOP_COST + columns * pixel_cost)
    return reading + products * (1 if problem.quantised else _FLOAT_COST)


def _even_share(length: int, most: int) -> int:
    """The size of the fewest equal parts that are no larger than `most`, or than 1."""
    return ceil_div(length, ceil_div(length, max(1, most)))
