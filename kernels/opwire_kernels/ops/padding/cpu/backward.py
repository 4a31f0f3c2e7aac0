"""The CPU kernels of pad_backward."""

from typing import Any, TypeAlias

import numpy as np

from opwire_kernels.devices.cpu.floats import narrow, widen
from opwire_kernels.devices.cpu.jit import helper, kernel
from opwire_kernels.ops.padding.cpu.axes import PlainAxis, axis_of
from opwire_kernels.tensors import Array

_Widths: TypeAlias = tuple[int, ...]  # The fields of an `Axis`.


@helper
def _border_terms(index: int, axis: PlainAxis) -> tuple[int, int, int, int]:
    """The padded positions that repeat `index`: a start and a count in each border."""
    length, front, back, slope, front_base, back_base = axis
    if slope == 0:
        return 0, front if index == 0 else 0, front + length, back if index == length - 1 else 0
    before, after = slope * (index - front_base), slope * (index - back_base)
    befores, afters = int(-front <= before < 0), int(length <= after < length + back)
    return front + before, befores, front + after, afters


@helper
def _term_row(row: int, term: int, outer: Array) -> tuple[int, int]:
    """One of the rows of grad that add to a row of x_grad, and how many there are."""
    source, stride, terms = 0, 1, 1
    for number in range(len(outer)):
        axis = axis_of(outer, number)
        length, front, back = axis[:3]
        row, index = divmod(row, length)
        before, befores, after, afters = _border_terms(index, axis)
        position = front + index
        if term:
            term, choice = divmod(term, 1 + befores + afters)
            if choice > befores:
                position = after + choice - 1 - befores
            elif choice > 0:
                position = before + choice - 1
        source += position * stride
        stride *= front + length + back
        terms *= 1 + befores + afters
    return source + row * stride, terms


@helper
def _strided_sum(source: Array, start: int, count: int, stride: int) -> Any:
    total = np.float32(0)
    for term in range(count):
        total += widen(source[np.uint64(start + term * stride)])
    return total


@helper
def _add_borders(
    sums: Array,
    low: int,
    columns: tuple[int, int],
    grad: Array,
    grad_row: int,
    along: PlainAxis,
    pixel: int,
) -> None:
    """Adds the gradient in a row's borders to a range of columns. `sums` begins at column `low`."""
    start, stop = columns
    index, channel = (start, 0) if pixel == 1 else divmod(start, pixel)
    for column in range(start, stop):
        before, befores, after, afters = _border_terms(index, along)
        total = _strided_sum(grad, grad_row + before * pixel + channel, befores, pixel)
        total += _strided_sum(grad, grad_row + after * pixel + channel, afters, pixel)
        sums[np.uint64(column - low)] += total
        index, channel = (index + 1, 0) if channel + 1 == pixel else (index, channel + 1)


@kernel
def gather_rows(
    start: int,
    stop: int,
    grad: Array,
    x_grad: Array,
    sums: Array,
    outer: Array,
    along: PlainAxis,
    pixel: int,
    single_terms: tuple[int, int],
) -> None:
    """Writes x_grad[start:stop], in stretches that fit both a row and `sums`."""
    length, front, back = along[:3]
    width, padded_width = length * pixel, (front + length + back) * pixel
    row, low = divmod(start, width)
    while start < stop:
        count = min(width - low, stop - start, sums.size)
        high = low + count
        for i in range(count):
            sums[i] = 0
        term, terms = 0, 1
        while term < terms:
            source, terms = _term_row(row, term, outer)
            grad_row = source * padded_width
            body = grad_row + front * pixel + low
            for i in range(count):
                sums[i] += widen(grad[np.uint64(body + i)])
            for columns in ((low, min(high, single_terms[0])), (max(low, single_terms[1]), high)):
                _add_borders(sums, low, columns, grad, grad_row, along, pixel)
            term += 1
        for i in range(count):
            x_grad[np.uint64(start + i)] = narrow(sums[i], x_grad)
        start += count
        row, low = (row + 1, 0) if high == width else (row, high)


@helper
def _terms_below(index: int, axis: PlainAxis) -> int:
    """How many padded positions hold an element whose index is lower than this one."""
    length, front, back, slope, front_base, back_base = axis
    if slope == 0:
        return index + (front if index > 0 else 0) + (back if index == length else 0)
    # Each border repeats a run of elements, which starts at one of these.
    for_front = front_base - front if slope > 0 else front_base + 1
    for_back = back_base + length if slope > 0 else back_base + 1 - length - back
    return index + min(max(index - for_front, 0), front) + min(max(index - for_back, 0), back)


@kernel
def element_at(term: int, size: int, outer: Array, along: PlainAxis, pixel: int) -> int:
    """The first element of x_grad that has at least `term` terms in the elements before it."""
    low, high = 0, size
    while low < high:
        middle = (low + high) // 2
        rest, earlier = divmod(middle, pixel)
        stride = pixel
        for number in range(-1, len(outer)):
            axis = along if number < 0 else axis_of(outer, number)
            rest, index = divmod(rest, axis[0])
            below = _terms_below(index, axis)
            earlier = below * stride + (_terms_below(index + 1, axis) - below) * earlier
            stride *= axis[0] + axis[1] + axis[2]
        low, high = (middle + 1, high) if rest * stride + earlier < term else (low, middle)
    return low


@helper
def _group(position: int, source: _Widths, target: _Widths, size: int) -> tuple[int, int]:
    """The start and count of the source positions that fold into a target position."""
    length, front, back = source
    index = position - target[1]
    if index >= length - 1:
        skipped = (index - (length - 1)) * size
        return front + length - 1 + skipped, min(size, back + 1 - skipped)
    if index <= 0:
        return position * size, min(size, front + 1 - position * size)
    return front + index, 1


@kernel
def fold_borders(
    start: int,
    stop: int,
    source: Array,
    target: Array,
    source_axis: _Widths,
    target_axis: _Widths,
    inner: int,
    group_size: int,
) -> None:
    """Writes target[start:stop] of one pass of a `Folding`."""
    source_length = source_axis[0] + source_axis[1] + source_axis[2]
    target_length = target_axis[0] + target_axis[1] + target_axis[2]
    line, channel = divmod(start, inner)
    outer, position = divmod(line, target_length)
    while start < stop:
        first, terms = _group(position, source_axis, target_axis, group_size)
        base = (outer * source_length + first) * inner + channel
        count = min(inner - channel, stop - start)
        for i in range(count):
            total = _strided_sum(source, base + i, terms, inner)
            target[np.uint64(start + i)] = narrow(total, target)
        start, channel = start + count, 0
        outer, position = (outer + 1, 0) if position + 1 == target_length else (outer, position + 1)
