"""Sums for a few output channels, by sliding the filter over the image.

Products are taken in float32, a piece of the filter at a time. That is exact for int8, since a
piece has at most 1024 taps and 1024 * 128 * 128 is 2**24.
"""

import numpy as np

from opwire_kernels.devices.cpu.jit import helper, summing_kernel
from opwire_kernels.ops.batch_conv.cpu.tiles import (
    Axis,
    Geometry,
    Line,
    Tile,
    clear,
    plane_start,
    position,
    read_grid,
    unsigned,
)
from opwire_kernels.tensors import Array

PIECE_SIDE = 32


@helper
def _add(sums: Array, at: int, products: Array, start: int, count: int) -> None:
    for i in range(count):
        sums[unsigned(at + i)] += sums.dtype.type(products[unsigned(start + i)])


@helper
def _slide(products: Array, count: int, patch: Array, taps: Array, offsets: Array) -> None:
    """products[i] is the sum of taps[k] * patch[offsets[k] + i]."""
    clear(products, 0, count)
    whole = taps.size & -4
    for k in range(0, whole, 4):  # Four taps share each load and store of a product.
        w0, w1, w2, w3 = taps[k], taps[k + 1], taps[k + 2], taps[k + 3]
        at0, at1, at2, at3 = offsets[k], offsets[k + 1], offsets[k + 2], offsets[k + 3]
        for i in range(count):
            products[i] += (
                w0 * patch[unsigned(at0 + i)]
                + w1 * patch[unsigned(at1 + i)]
                + w2 * patch[unsigned(at2 + i)]
                + w3 * patch[unsigned(at3 + i)]
            )
    for k in range(whole, taps.size):
        w0, at0 = taps[k], offsets[k]
        for i in range(count):
            products[i] += w0 * patch[unsigned(at0 + i)]


@helper
def _piece_count(axis: Axis) -> int:
    return min(axis.stride, axis.filter) * -(-axis.filter // (PIECE_SIDE * axis.stride))


@helper
def _piece(axis: Axis, number: int) -> Line:
    """A piece's first tap and count. Its taps are a stride apart, as the outputs' windows are."""
    block, phase = divmod(number, min(axis.stride, axis.filter))
    first = block * PIECE_SIDE * axis.stride + phase
    return first, min(PIECE_SIDE, -((first - axis.filter) // axis.stride))


@helper
def _line_under(axis: Axis, piece: Line, first_output: int, outputs: int) -> Line:
    first, taps = piece
    lowest = first if axis.step > 0 else first + (taps - 1) * axis.stride
    return position(axis, first_output, lowest), outputs + taps - 1


@helper
def _read_piece(
    taps: Array, weight: Array, geometry: Geometry, channel: int, rows: Line, columns: Line
) -> None:
    """Widens a piece of one channel of a filter, in the order in which it meets the image."""
    pack, _, _, down, across = geometry
    plane = plane_start(channel, down.filter * across.filter, pack)
    plane %= weight.size  # In conv2d, all samples share one set of filters.
    at = 0 if down.step > 0 else taps.size - 1
    for p in range(rows[1]):
        start = (rows[0] + p * down.stride) * across.filter + columns[0]
        for q in range(columns[1]):
            taps[at] = weight[plane + (start + q * across.stride) * pack]
            at += down.step


@summing_kernel
def correlate(
    sums: Array,
    x: Array,
    weight: Array,
    geometry: Geometry,
    tile: Tile,
    start: int,
    stop: int,
    patch: Array,
    products: Array,
) -> None:
    """Adds the steps from `start` to `stop` to the sums, which the first step clears.

    A step is a piece of the filter for one input channel. The dilation must be 1.

    The patch of image under a piece is treated as one long row, so that short rows vectorise too.
    Products for positions that straddle two rows are discarded.
    """
    _, in_channels, out_channels, down, across = geometry
    all_taps, offsets = np.empty(PIECE_SIDE**2, np.float32), np.empty(PIECE_SIDE**2, np.intp)
    if start == 0:
        clear(sums, 0, tile.convolutions * tile.channels * tile.pitch)
    for number in range(start // in_channels, -(-stop // in_channels)):
        piece_rows = _piece(down, number // _piece_count(across))
        piece_columns = _piece(across, number % _piece_count(across))
        rows = _line_under(down, piece_rows, tile.first_row, tile.rows)
        columns = _line_under(across, piece_columns, tile.first_column, tile.columns)
        taps, width = all_taps[: piece_rows[1] * piece_columns[1]], columns[1]
        for k in range(taps.size):
            offsets[k] = k // piece_columns[1] * width + k % piece_columns[1]
        lowest = max(start - number * in_channels, 0)
        count = min(stop - number * in_channels, in_channels) - lowest
        for plane in range(tile.convolutions * count):
            local, in_channel = plane // count, lowest + plane % count
            convolution = tile.first_convolution + local
            read_grid(
                patch, 0, x, geometry, convolution * in_channels + in_channel, rows, columns, 0
            )
            for channel in range(tile.channels):
                out_channel = convolution * out_channels + tile.first_channel + channel
                filter_plane = out_channel * in_channels + in_channel
                _read_piece(taps, weight, geometry, filter_plane, piece_rows, piece_columns)
                _slide(products, (tile.rows - 1) * width + tile.columns, patch, taps, offsets)
                at = (local * tile.channels + channel) * tile.pitch
                for row in range(tile.rows):
                    _add(sums, at + row * tile.columns, products, row * width, tile.columns)
