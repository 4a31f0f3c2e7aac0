"""The CPU kernel of pad. An axis is a plain (length, front, back)."""

import numpy as np

from opwire_kernels.devices.jit import helper, kernel
from opwire_kernels.padding.copying import copy_run
from opwire_kernels.padding.geometry import Mode
from opwire_kernels.tensors import Array

_CONSTANT, _REFLECT = int(Mode.CONSTANT), int(Mode.REFLECT)


@helper
def _source_index(index: int, length: int, mode: int) -> int:
    """Where `index`, counted from the end of the front border, reads."""
    edge = min(max(index, 0), length - 1)
    return 2 * edge - index if mode == _REFLECT else edge


@helper
def _source_row(row: int, outer: Array, mode: int) -> int:
    """The row of x that a row of y repeats, or -1 in a constant border."""
    source, stride = 0, 1
    for axis in range(len(outer)):
        length, front, back = outer[axis, 0], outer[axis, 1], outer[axis, 2]
        row, position = divmod(row, front + length + back)
        index = _source_index(position - front, length, mode)
        if mode == _CONSTANT and index != position - front:
            return -1
        source += index * stride
        stride *= length
    return source + row * stride


@helper
def _fill(y: Array, start: int, stop: int, fill: int) -> None:
    for position in range(start, stop):
        y[np.uint64(position)] = fill


@helper
def _repeat(
    x: Array,
    x_row: int,
    y: Array,
    body: int,
    start: int,
    stop: int,
    length: int,
    pixel: int,
    mode: int,
) -> None:
    """Writes y[start:stop], part of a border of the row whose body begins at y[body]."""
    if pixel == 1:
        for position in range(start, stop):
            y[np.uint64(position)] = x[
                np.uint64(x_row + _source_index(position - body, length, mode))
            ]
        return
    index, channel = divmod(start - body, pixel)
    while start < stop:
        count = min(pixel - channel, stop - start)
        copy_run(y, start, x, x_row + _source_index(index, length, mode) * pixel + channel, count)
        start, index, channel = start + count, index + 1, 0


@kernel
def pad_rows(
    start: int,
    stop: int,
    x: Array,
    y: Array,
    outer: Array,
    along: tuple[int, int, int],
    pixel: int,
    mode: int,
    fill: int,
) -> None:
    """Writes y[start:stop], which may begin and end inside a row."""
    length, front, back = along
    x_width, y_width = length * pixel, (front + length + back) * pixel
    for row in range(start // y_width, (stop - 1) // y_width + 1):
        low, high = max(start, row * y_width), min(stop, (row + 1) * y_width)
        x_row = _source_row(row, outer, mode) * x_width
        if x_row < 0:
            _fill(y, low, high, fill)
            continue
        body = row * y_width + front * pixel
        body_low, body_high = min(max(body, low), high), min(max(body + x_width, low), high)
        copy_run(y, body_low, x, x_row + body_low - body, body_high - body_low)
        for first, last in ((low, body_low), (body_high, high)):
            if mode == _CONSTANT:
                _fill(y, first, last, fill)
            else:
                _repeat(x, x_row, y, body, first, last, length, pixel, mode)
