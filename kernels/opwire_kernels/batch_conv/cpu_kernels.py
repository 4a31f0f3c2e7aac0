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


class Geometry(NamedTuple):
    """Channels are those of one group. The rest is `Window` and the two `Walk`s."""

    pack: int
    in_channels: int
    out_channels: int
    height: int
    width: int
    filter_height: int
    filter_width: int
    output_height: int
    output_width: int
    row_origin: int
    row_stride: int
    row_step: int
    column_origin: int
    column_stride: int
    column_step: int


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
def _read_rows(
    target: Array,
    at: int,
    x: Array,
    geometry: Geometry,
    channel: int,
    top: int,
    rows: int,
    left: int,
    columns: int,
) -> None:
    """Widens a grid of pixels, the convolution's strides apart, with zeros outside the image."""
    pack, width, stride = geometry.pack, geometry.width, geometry.column_stride
    first = min(max(-(left // stride), 0), columns)
    last = min(max(-((left - width) // stride), first), columns)
    corner = _plane_start(channel, geometry.height * width, pack) + (left + first * stride) * pack
    for i in range(rows):
        row = top + i * geometry.row_stride
        count = last - first if 0 <= row < geometry.height else 0
        start = corner + row * width * pack
        _clear(target, at, at + first)
        if stride * pack == 1:  # The compiler vectorises only steps that it knows.
            _copy(target, at + first, x, start, 1, count)
        elif stride * pack == 4:
            _copy(target, at + first, x, start, 4, count)
        else:
            _copy(target, at + first, x, start, stride * pack, count)
        _clear(target, at + first + count, at + columns)
        at += columns


@kernel
def gather_columns(
    columns: Array, x: Array, geometry: Geometry, tile: Tile, first: int, last: int
) -> None:
    """Fills [convolution, weight first..last-1 of a filter, pixel] with what that weight meets."""
    pack = geometry.pack
    top = geometry.row_origin + tile.first_row * geometry.row_stride
    left = geometry.column_origin + tile.first_column * geometry.column_stride
    at = 0
    for convolution in range(tile.first_convolution, tile.first_convolution + tile.convolutions):
        for weight in range(first, last):
            rest, lane = divmod(weight, pack)
            rest, across = divmod(rest, geometry.filter_width)
            rest, down = divmod(rest, geometry.filter_height)
            channel = convolution * geometry.in_channels + rest * pack + lane
            row, column = top + down * geometry.row_step, left + across * geometry.column_step
            _read_rows(columns, at, x, geometry, channel, row, tile.rows, column, tile.columns)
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
    """Fills [convolution, channel, pixel], for strides and dilations of 1.

    A piece of the filter slides over a widened patch as over one long row, so that short rows
    vectorise too. Positions where it straddles two rows are dropped.
    """
    height, width, pack = geometry.filter_height, geometry.filter_width, geometry.pack
    pixels = tile.rows * tile.columns
    taps, offsets = np.empty(EXACT_DEPTH, _f32), np.empty(EXACT_DEPTH, np.intp)
    _clear(sums, 0, tile.convolutions * tile.channels * pixels)
    for plane in range(tile.convolutions * geometry.in_channels):
        local, in_channel = divmod(plane, geometry.in_channels)
        convolution = tile.first_convolution + local
        for down in range(0, height, PIECE_SIDE):
            for across in range(0, width, PIECE_SIDE):
                rows, columns = min(PIECE_SIDE, height - down), min(PIECE_SIDE, width - across)
                pitch = tile.columns + columns - 1
                top, first_row = _span(geometry.row_origin, geometry.row_step, down, rows)
                left, first_column = _span(
                    geometry.column_origin, geometry.column_step, across, columns
                )
                _read_rows(
                    patch,
                    0,
                    x,
                    geometry,
                    convolution * geometry.in_channels + in_channel,
                    tile.first_row + top,
                    tile.rows + rows - 1,
                    tile.first_column + left,
                    pitch,
                )
                for channel in range(tile.channels):
                    filter_ = convolution * geometry.out_channels + tile.first_channel + channel
                    start = _plane_start(
                        filter_ * geometry.in_channels + in_channel, height * width, pack
                    )
                    for p in range(rows):
                        row_start = start + ((down + p) * width + across) * pack
                        row_offset = (first_row + p * geometry.row_step) * pitch + first_column
                        for q in range(columns):
                            taps[p * columns + q] = weight[row_start + q * pack]
                            offsets[p * columns + q] = row_offset + q * geometry.column_step
                    count = (tile.rows - 1) * pitch + tile.columns
                    _slide(products, count, patch, taps[: rows * columns], offsets)
                    at = (local * tile.channels + channel) * pixels
                    for row in range(tile.rows):
                        _add(sums, at + row * tile.columns, products, row * pitch, tile.columns)


@helper
def _span(origin: int, step: int, first: int, taps: int) -> tuple[int, int]:
    """The lowest position that some taps read, and how far above it the first of them reads."""
    lead = taps - 1 if step < 0 else 0
    return origin + first * step - lead, lead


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
    pixels = geometry.output_height * geometry.output_width
    first_pixel = tile.first_row * geometry.output_width + tile.first_column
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
        for i in range(count):
            y[_index(start + i * pack)] = values[i]
