"""The numba kernels of batch convolution. They work on one tile, and on flat arrays.

Products are taken in float32, which is exact for int8 while a sum has at most EXACT_DEPTH terms.
"""

from typing import NamedTuple

import numpy as np

from opwire_kernels.batch_conv.spec import ACTIVATIONS
from opwire_kernels.devices.jit import helper, kernel, summing_kernel
from opwire_kernels.tensors import Array

EXACT_DEPTH = 1024  # 1024 * 128 * 128 is 2**24.
PIECE_SIDE = 32  # `correlate` takes a filter in squares of this side, EXACT_DEPTH taps each.

_RELU, _H_SWISH, _SIGMOID = map(ACTIVATIONS.index, ("relu", "h_swish", "sigmoid"))
_f32 = np.float32
_index = np.uintp  # Needs no test for a negative index, which would stop a loop from vectorising.

_Line = tuple[int, int]  # The first of some positions that are a stride apart, and their number.


class Axis(NamedTuple):
    """Three lengths along the height or the width, and the `Walk` along it."""

    image: int
    filter: int
    output: int
    origin: int
    stride: int
    step: int


class Geometry(NamedTuple):
    pack: int
    in_channels: int  # of one group
    out_channels: int  # of one group
    down: Axis
    across: Axis


class Tile(NamedTuple):
    """A box of results. It has whole rows or a part of one, so its pixels are contiguous."""

    first_convolution: int
    convolutions: int
    first_channel: int
    channels: int
    first_row: int
    rows: int
    first_column: int
    columns: int


@helper
def _plane_start(channel: int, pixels: int, pack: int) -> int:
    """Where a channel, counted through the whole batch, starts. Its pixels are `pack` apart."""
    lane = channel & (pack - 1)
    return (channel - lane) * pixels + lane


@helper
def _copy(target: Array, at: int, source: Array, start: int, step: int, count: int) -> None:
    for i in range(count):
        target[_index(at + i)] = source[_index(start + i * step)]


@helper
def _clear(target: Array, start: int, stop: int) -> None:
    for i in range(start, stop):
        target[_index(i)] = 0


@helper
def _read_grid(
    target: Array, at: int, x: Array, geometry: Geometry, channel: int, rows: _Line, columns: _Line
) -> None:
    """Widens pixels of one channel into `target`, with zeros for those outside the image."""
    pack, height, width = geometry.pack, geometry.down.image, geometry.across.image
    (top, row_count), (left, length), stride = rows, columns, geometry.across.stride
    first = min(max(-(left // stride), 0), length)
    last = min(max(-((left - width) // stride), first), length)
    corner = _plane_start(channel, height * width, pack) + (left + first * stride) * pack
    for i in range(row_count):
        row = top + i * geometry.down.stride
        count = last - first if 0 <= row < height else 0
        start = corner + row * width * pack
        _clear(target, at, at + first)
        if stride * pack == 1:  # The compiler vectorises only steps that it knows.
            _copy(target, at + first, x, start, 1, count)
        elif stride * pack == 4:
            _copy(target, at + first, x, start, 4, count)
        else:
            _copy(target, at + first, x, start, stride * pack, count)
        _clear(target, at + first + count, at + length)
        at += length


@helper
def _position(axis: Axis, output: int, tap: int) -> int:
    return axis.origin + output * axis.stride + tap * axis.step


@kernel
def gather_columns(
    target: Array, x: Array, geometry: Geometry, tile: Tile, first: int, last: int
) -> None:
    """Fills [convolution, weight first..last-1 of a filter, pixel] with what that weight meets."""
    pack, _, _, down, across = geometry
    at = 0
    for convolution in range(tile.first_convolution, tile.first_convolution + tile.convolutions):
        for weight in range(first, last):
            rest, lane = divmod(weight, pack)
            rest, column = divmod(rest, across.filter)
            rest, row = divmod(rest, down.filter)
            channel = convolution * geometry.in_channels + rest * pack + lane
            rows = _position(down, tile.first_row, row), tile.rows
            columns = _position(across, tile.first_column, column), tile.columns
            _read_grid(target, at, x, geometry, channel, rows, columns)
            at += tile.rows * tile.columns


@helper
def _add(sums: Array, at: int, products: Array, start: int, count: int) -> None:
    for i in range(count):
        sums[_index(at + i)] += sums.dtype.type(products[_index(start + i)])


@kernel
def accumulate(sums: Array, products: Array, count: int, fresh: bool) -> None:
    if fresh:
        _copy(sums, 0, products, 0, 1, count)
    else:
        _add(sums, 0, products, 0, count)


@helper
def _slide(products: Array, count: int, patch: Array, taps: Array, offsets: Array) -> None:
    """products[i] is the sum of taps[k] * patch[offsets[k] + i]."""
    _clear(products, 0, count)
    whole = taps.size & -4
    for k in range(0, whole, 4):  # Four taps share each load and store of a product.
        w0, w1, w2, w3 = taps[k], taps[k + 1], taps[k + 2], taps[k + 3]
        at0, at1, at2, at3 = offsets[k], offsets[k + 1], offsets[k + 2], offsets[k + 3]
        for i in range(count):
            products[i] += (
                w0 * patch[_index(at0 + i)]
                + w1 * patch[_index(at1 + i)]
                + w2 * patch[_index(at2 + i)]
                + w3 * patch[_index(at3 + i)]
            )
    for k in range(whole, taps.size):
        w0, at0 = taps[k], offsets[k]
        for i in range(count):
            products[i] += w0 * patch[_index(at0 + i)]


@helper
def _piece_count(axis: Axis) -> int:
    return min(axis.stride, axis.filter) * -(-axis.filter // (PIECE_SIDE * axis.stride))


@helper
def _piece(axis: Axis, number: int) -> _Line:
    """Taps that are a stride apart, so that all outputs between them read one line of pixels."""
    block, phase = divmod(number, min(axis.stride, axis.filter))
    first = block * PIECE_SIDE * axis.stride + phase
    return first, min(PIECE_SIDE, -((first - axis.filter) // axis.stride))


@helper
def _line_under(axis: Axis, piece: _Line, first_output: int, outputs: int) -> _Line:
    first, taps = piece
    lowest = first if axis.step > 0 else first + (taps - 1) * axis.stride
    return _position(axis, first_output, lowest), outputs + taps - 1


@helper
def _read_piece(
    taps: Array, weight: Array, geometry: Geometry, channel: int, rows: _Line, columns: _Line
) -> None:
    """Widens a piece of one channel of a filter, in the order in which it meets the image."""
    pack, _, _, down, across = geometry
    plane = _plane_start(channel, down.filter * across.filter, pack)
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
    patch: Array,
    products: Array,
) -> None:
    """Fills [convolution, channel, pixel], for a dilation of 1.

    A piece of the filter slides over a widened patch as over one long row, so that short rows
    vectorise too. Positions where it straddles two rows are dropped.
    """
    _, in_channels, out_channels, down, across = geometry
    pixels = tile.rows * tile.columns
    all_taps, offsets = np.empty(EXACT_DEPTH, _f32), np.empty(EXACT_DEPTH, np.intp)
    _clear(sums, 0, tile.convolutions * tile.channels * pixels)
    for number in range(_piece_count(down) * _piece_count(across)):
        piece_rows = _piece(down, number // _piece_count(across))
        piece_columns = _piece(across, number % _piece_count(across))
        rows = _line_under(down, piece_rows, tile.first_row, tile.rows)
        columns = _line_under(across, piece_columns, tile.first_column, tile.columns)
        taps, pitch = all_taps[: piece_rows[1] * piece_columns[1]], columns[1]
        for k in range(taps.size):
            offsets[k] = k // piece_columns[1] * pitch + k % piece_columns[1]
        for plane in range(tile.convolutions * in_channels):
            local, in_channel = divmod(plane, in_channels)
            convolution = tile.first_convolution + local
            _read_grid(patch, 0, x, geometry, convolution * in_channels + in_channel, rows, columns)
            for channel in range(tile.channels):
                out_channel = convolution * out_channels + tile.first_channel + channel
                filter_plane = out_channel * in_channels + in_channel
                _read_piece(taps, weight, geometry, filter_plane, piece_rows, piece_columns)
                _slide(products, (tile.rows - 1) * pitch + tile.columns, patch, taps, offsets)
                at = (local * tile.channels + channel) * pixels
                for row in range(tile.rows):
                    _add(sums, at + row * tile.columns, products, row * pitch, tile.columns)


@helper
def _activate(values: Array, count: int, activation: int) -> None:
    if activation == _RELU:
        for i in range(count):
            values[i] = _f32(0) if values[i] < 0 else values[i]
    elif activation == _H_SWISH:
        for i in range(count):
            gate = min(max(values[i] + _f32(3), _f32(0)), _f32(6))
            values[i] = (values[i] * gate) * _f32(1 / 6)
    elif activation == _SIGMOID:
        for i in range(count):
            values[i] = _f32(1) / (_f32(1) + np.exp(-values[i]))


@helper
def _quantise(values: Array, count: int, scale: np.float32) -> None:
    for i in range(count):
        units = np.rint(values[i] / scale)
        values[i] = _f32(0) if np.isnan(units) else min(max(units, _f32(-128)), _f32(127))


@kernel
def finish(
    y: Array,
    sums: Array,
    bias: Array,
    z: Array,
    geometry: Geometry,
    tile: Tile,
    values: Array,
    bias_per_element: bool,
    activation: int,
    scales: tuple[np.float32, np.float32, np.float32],
) -> None:
    """Turns [convolution, channel, pixel] sums into results. A missing bias or z is empty."""
    sum_scale, z_scale, out_scale = scales
    pack, count = geometry.pack, tile.rows * tile.columns
    pixels = geometry.down.output * geometry.across.output
    first_pixel = tile.first_row * geometry.across.output + tile.first_column
    wrapping = sums.dtype.type
    for line in range(tile.convolutions * tile.channels):
        local, channel = divmod(line, tile.channels)
        channel += (tile.first_convolution + local) * geometry.out_channels + tile.first_channel
        start = _plane_start(channel, pixels, pack) + first_pixel * pack
        line_sums = sums[line * count :]
        if bias_per_element:
            for i in range(count):
                line_sums[i] += bias[_index(start + i * pack)]
        term = bias[channel % bias.size] if bias.size and not bias_per_element else wrapping(0)
        for i in range(count):
            values[i] = _f32(wrapping(line_sums[i] + term)) * sum_scale
        if z.size:
            for i in range(count):
                values[i] += _f32(z[_index(start + i * pack)]) * z_scale
        _activate(values, count, activation)
        if y.itemsize == 1:
            _quantise(values, count, out_scale)
        if pack == 1:
            _copy(y, start, values, 0, 1, count)
        else:
            for i in range(count):
                y[_index(start + i * 4)] = values[i]
