"""Convolution as a matrix product of filters and columns.

A column lists the input values under the filter for one output pixel. An operand is one entry of
either matrix: a float32, or two int8 channels packed into an int32.
"""

import numpy as np

from opwire_kernels.devices.cpu.jit import helper, kernel
from opwire_kernels.devices.cpu.simd import (
    Pointer,
    Vector,
    broadcast,
    load,
    multiply_pairs,
    pointer,
    store,
)
from opwire_kernels.ops.batch_conv.cpu.tiles import (
    BLOCK_CHANNELS,
    BLOCK_PIXELS,
    Geometry,
    Tile,
    clear,
    operand,
    plane_start,
    position,
    read_grid,
    unsigned,
)
from opwire_kernels.tensors import Array

CHUNK_DEPTH = 128  # Operands that are gathered at a time, so that they stay in the cache.

# What `_list_taps` notes of each operand. `_WEIGHT` is its offset in a filter.
_CHANNEL, _ROW, _COLUMN, _WEIGHT, _PAIRED = range(5)


@helper
def _list_taps(taps: Array, geometry: Geometry, first: int, channels_per_operand: int) -> None:
    pack, in_channels, _, down, across = geometry
    area = down.filter * across.filter
    for k in range(len(taps)):
        channel, tap = (first + k) // area * channels_per_operand, (first + k) % area
        taps[k, _CHANNEL] = channel
        taps[k, _ROW], taps[k, _COLUMN] = divmod(tap, across.filter)
        taps[k, _WEIGHT] = plane_start(channel, area, pack) + tap * pack
        taps[k, _PAIRED] = channel + 1 < in_channels


@helper
def _gather_columns(
    columns: Array, x: Array, geometry: Geometry, tile: Tile, convolution: int, taps: Array
) -> None:
    pack, in_channels, _, down, across = geometry
    next_channel = plane_start(1, down.image * across.image, pack)
    for k in range(len(taps)):
        channel = convolution * in_channels + taps[k, _CHANNEL]
        rows = position(down, tile.first_row, taps[k, _ROW]), tile.rows
        line = position(across, tile.first_column, taps[k, _COLUMN]), tile.columns
        at, partner = k * tile.pitch, taps[k, _PAIRED] * next_channel
        read_grid(columns, at, x, geometry, channel, rows, line, partner)
        clear(columns, at + tile.rows * tile.columns, at + tile.pitch)


@helper
def _gather_filters(
    filters: Array, weight: Array, geometry: Geometry, tile: Tile, convolution: int, taps: Array
) -> None:
    """A last block that is short of channels is filled up with zeros."""
    pack, in_channels, out_channels, down, across = geometry
    area, depth = down.filter * across.filter, len(taps)
    next_channel = plane_start(1, area, pack)
    for channel in range(tile.channels):
        start = (convolution * out_channels + tile.first_channel + channel) * in_channels * area
        start %= weight.size  # In conv2d, all samples share one set of filters.
        for k in range(depth):
            at, partner = start + taps[k, _WEIGHT], taps[k, _PAIRED] * next_channel
            filters[unsigned(channel * depth + k)] = operand(filters, weight, at, partner)
    clear(filters, tile.channels * depth, (tile.channels + -tile.channels % BLOCK_CHANNELS) * depth)


@helper
def _multiply_block(
    sums: Pointer, weights: Pointer, columns: Pointer, depth: int, pitch: int, zeros: Vector
) -> None:
    """sums += weights @ columns, for one block. Rows of `sums` and `columns` are `pitch` apart."""
    a = b = c = d = zeros  # One vector of pixels for each of the BLOCK_CHANNELS.
    for k in range(depth):
        pixels = load(columns, k * pitch, zeros)
        a += multiply_pairs(weights[k], pixels)
        b += multiply_pairs(weights[depth + k], pixels)
        c += multiply_pairs(weights[2 * depth + k], pixels)
        d += multiply_pairs(weights[3 * depth + k], pixels)
    for channel, added in enumerate((a, b, c, d)):
        store(sums, channel * pitch, load(sums, channel * pitch, zeros) + added)


@kernel
def gemm(
    sums: Array,
    x: Array,
    weight: Array,
    geometry: Geometry,
    tile: Tile,
    start: int,
    stop: int,
    filters: Array,
    columns: Array,
) -> None:
    """Adds the chunks from `start` to `stop` to the sums, which the first chunk clears.

    If the channels are not a multiple of BLOCK_CHANNELS, the last block overruns into the sums of
    the next convolution, which clears them later. So such a tile must get all its chunks at once.
    """
    channels_per_operand = 2 if x.itemsize == 1 else 1
    area = geometry.down.filter * geometry.across.filter
    depth = -(-geometry.in_channels // channels_per_operand) * area
    all_taps = np.empty((CHUNK_DEPTH, 5), np.intp)
    zeros = broadcast(sums.dtype.type(0), BLOCK_PIXELS)
    for local in range(tile.convolutions):
        convolution = tile.first_convolution + local
        lines = sums[local * tile.channels * tile.pitch :]
        if start == 0:
            clear(lines, 0, tile.channels * tile.pitch)
        for first in range(start * CHUNK_DEPTH, stop * CHUNK_DEPTH, CHUNK_DEPTH):
            taps = all_taps[: depth - first]
            _list_taps(taps, geometry, first, channels_per_operand)
            _gather_filters(filters, weight, geometry, tile, convolution, taps)
            _gather_columns(columns, x, geometry, tile, convolution, taps)
            for pixel in range(0, tile.rows * tile.columns, BLOCK_PIXELS):
                for channel in range(0, tile.channels, BLOCK_CHANNELS):
                    block = pointer(lines, channel * tile.pitch + pixel)
                    factors = pointer(filters, channel * len(taps)), pointer(columns, pixel)
                    _multiply_block(block, *factors, len(taps), tile.pitch, zeros)
