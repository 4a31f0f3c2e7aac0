"""The CPU kernel of pad. It works on bands: neighbouring rows of y that repeat those of x."""

from typing import NamedTuple

import numpy as np

from opwire_kernels.devices.cpu.jit import helper, kernel
from opwire_kernels.devices.cpu.simd import copy_run
from opwire_kernels.ops.padding.cpu.axes import PlainAxis, axis_of
from opwire_kernels.tensors import Array

_BAND_BYTES = 8 << 10  # A band's borders are written while its body is in the first-level cache.
_NARROW_BORDER = 8  # Up to this many columns, a loop along a row costs more to enter than to run.


class _Band(NamedTuple):
    """Where the body of the first row starts in x and in y. Columns count from there."""

    x_start: int
    y_start: int
    x_width: int
    y_width: int
    rows: int


class _Border(NamedTuple):
    """One end of a row. Unless it is constant, pixel `i` repeats pixel `slope * i + base`."""

    constant: bool
    slope: int
    base: int
    pixel: int  # Its elements.


@helper
def _source_rows(row: int, wanted: int, outer: Array, constant: bool) -> tuple[int, int]:
    """The row of x that `row` copies (-1 in a constant border), and how many follow in sequence."""
    source, stride = 0, 1
    for axis in range(len(outer)):
        length, front, back, slope, front_base, back_base = axis_of(outer, axis)
        row, position = divmod(row, front + length + back)
        index = position - front
        inside = 0 <= index < length
        if axis == 0:
            wanted = min(wanted, length + min(back, 0) - index) if inside else 1
        if not inside:
            if constant:
                return -1, wanted
            index = slope * index + (front_base if index < 0 else back_base)
        source += index * stride
        stride *= length
    return source + row * stride, wanted


@helper
def _fill(y: Array, start: int, stop: int, fill: int) -> None:
    for position in range(start, stop):
        y[np.uint64(position)] = fill


@helper
def _write_column(x: Array, y: Array, band: _Band, column: int, border: _Border, fill: int) -> None:
    index, channel = (column, 0) if border.pixel == 1 else divmod(column, border.pixel)
    source = band.x_start + (border.slope * index + border.base) * border.pixel + channel
    target = band.y_start + column
    for _ in range(band.rows):
        y[np.uint64(target)] = fill if border.constant else x[np.uint64(source)]
        source += band.x_width
        target += band.y_width


@helper
def _write_border(
    x: Array, y: Array, band: _Band, start: int, stop: int, border: _Border, fill: int
) -> None:
    constant, slope, base, pixel = border
    for row in range(band.rows):
        source, target = band.x_start + row * band.x_width, band.y_start + row * band.y_width
        if constant:
            _fill(y, target + start, target + stop, fill)
        elif slope == 1:
            copy_run(y, target + start, x, source + start + base * pixel, stop - start)
        elif pixel == 1:
            for column in range(start, stop):
                index = base - column if slope else base
                y[np.uint64(target + column)] = x[np.uint64(source + index)]
        else:
            for index in range(start // pixel, (stop - 1) // pixel + 1):
                low, high = max(start, index * pixel), min(stop, (index + 1) * pixel)
                shift = (slope * index + base - index) * pixel
                copy_run(y, target + low, x, source + low + shift, high - low)


@kernel
def pad_rows(
    start: int,
    stop: int,
    x: Array,
    y: Array,
    outer: Array,
    along: PlainAxis,
    pixel: int,
    constant: bool,
    fill: int,
) -> None:
    """Writes y[start:stop]. A row that it covers only in part is a band of its own."""
    length, front, back, slope, front_base, back_base = along
    x_width, y_width, margin = length * pixel, (front + length + back) * pixel, front * pixel
    while start < stop:
        row, skipped = divmod(start, y_width)
        columns = min(y_width - skipped, stop - start)
        whole_rows = min(stop - start, _BAND_BYTES // y.itemsize) // y_width
        source, rows = _source_rows(row, 1 if skipped else max(whole_rows, 1), outer, constant)
        if source < 0:
            _fill(y, start, start + rows * columns, fill)
        else:
            low, high = skipped - margin, skipped - margin + columns
            band = _Band(source * x_width, start - low, x_width, y_width, rows)
            body_low, body_high = min(max(0, low), high), min(max(x_width, low), high)
            x_body, y_body = band.x_start + body_low, band.y_start + body_low
            for i in range(rows):
                copy_run(y, y_body + i * y_width, x, x_body + i * x_width, body_high - body_low)
            for first, last, base in ((low, body_low, front_base), (body_high, high, back_base)):
                border = _Border(constant, slope, base, pixel)
                if last - first > _NARROW_BORDER:
                    _write_border(x, y, band, first, last, border, fill)
                    continue
                for column in range(first, last):
                    _write_column(x, y, band, column, border, fill)
        start += rows * columns
