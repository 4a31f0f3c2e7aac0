"""The CPU's resize kernels. Each does items start..stop-1 of one window of rows and columns.

The kernels that sum take tensors as bytes, with their dtype's place in spec.DTYPES. Only the loops
that read or write them are compiled for each dtype.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opwire_kernels.devices.jit import helper, kernel, narrow, summing_kernel, widen
from opwire_kernels.resize.cpu_tables import Table
from opwire_kernels.resize.simd import (
    LANES,
    Pointer,
    pointer,
    reinterpret,
    transpose_block,
    weigh_vectors,
)
from opwire_kernels.resize.stages import Strides
from opwire_kernels.tensors import Array

_ALMOST_HALF = np.float32(0.49999997)  # A whole half would carry the float below 0.5 up to 1.
_ONE = np.float32(1)


class Geometry(NamedTuple):
    lines: int
    middle: int
    rows: int
    row_taps: int
    columns: int
    column_taps: int
    inner: int
    source: Strides
    target: Strides
    target_start: int


@helper
def _locate(geometry: Geometry, row_firsts: Array, line: int) -> tuple[int, int, int]:
    """A line's row in the window, and where its first source line and its target start."""
    rest, middle = divmod(line, geometry.middle)
    outer, row = divmod(rest, geometry.rows)
    source, target = geometry.source, geometry.target
    read = outer * source.outer + row_firsts[row] * source.row + middle * source.middle
    written = outer * target.outer + row * target.row + middle * target.middle
    return row, read, geometry.target_start + written


def _for_any_dtype(function: Callable[..., None]) -> Callable[..., None]:
    """Turns `function(elements, *rest)` into `(bytes, dtype's number, offset, rest)`."""
    typed = helper(function)

    def dispatch(data: Pointer, dtype: int, offset: int, rest: tuple[Any, ...]) -> None:
        if dtype == 0:
            typed(pointer(reinterpret(data, np.float32), offset), *rest)
        elif dtype == 1:
            typed(pointer(reinterpret(data, np.uint16), offset), *rest)
        elif dtype == 2:
            typed(pointer(reinterpret(data, np.int16), offset), *rest)
        elif dtype == 3:
            typed(pointer(reinterpret(data, np.int8), offset), *rest)
        else:
            typed(pointer(data, offset), *rest)

    return helper(dispatch)


@_for_any_dtype
def _add_runs(
    source: Pointer,
    stride: int,
    weights: Pointer,
    count: int,
    scale: float,
    sums: Pointer,
    length: int,
) -> None:
    """Adds `count` weighted runs to `sums`, two at a time."""
    for tap in range(0, count - 1, 2):
        first, second = pointer(source, tap * stride), pointer(source, (tap + 1) * stride)
        first_weight, second_weight = scale * weights[tap], scale * weights[tap + 1]
        for i in range(length):
            sums[i] += first_weight * widen(first[i]) + second_weight * widen(second[i])
    if count % 2:
        last, weight = pointer(source, (count - 1) * stride), scale * weights[count - 1]
        for i in range(length):
            sums[i] += weight * widen(last[i])


@_for_any_dtype
def _add_elements(
    line: Pointer,
    columns: tuple[Pointer, Pointer, Pointer],
    geometry: Geometry,
    scale: float,
    sums: Pointer,
    begin: int,
    length: int,
) -> None:
    """Adds one source line's share of `length` targets, for pixels too narrow to vectorise."""
    firsts, counts, weights = columns
    column, channel = divmod(begin, geometry.inner)
    for i in range(length):
        band = pointer(line, firsts[column] * geometry.inner + channel)
        total = np.float32(0)
        for tap in range(counts[column]):
            total += weights[column * geometry.column_taps + tap] * widen(
                band[tap * geometry.inner]
            )
        sums[i] += scale * total
        channel += 1
        if channel == geometry.inner:
            column, channel = column + 1, 0


@helper
def _clear(sums: Pointer, length: int) -> None:
    for i in range(length):
        sums[i] = 0


@helper
def _store_floats(target: Pointer, sums: Pointer, length: int) -> None:
    for i in range(length):
        target[i] = narrow(sums[i], target)


@helper
def _store(data: Pointer, dtype: int, offset: int, sums: Pointer, length: int) -> None:
    if dtype == 0:
        _store_floats(pointer(reinterpret(data, np.float32), offset), sums, length)
    elif dtype == 1:
        _store_floats(pointer(reinterpret(data, np.uint16), offset), sums, length)
    elif dtype == 2:
        _store_floats(pointer(reinterpret(data, np.int16), offset), sums, length)
    else:  # Halves round away from zero, and the result saturates.
        lowest, highest = (
            np.float32(-128 if dtype == 3 else 0),
            np.float32(127 if dtype == 3 else 255),
        )
        for i in range(length):
            value = min(max(sums[i], lowest), highest)
            data[offset + i] = np.int32(value + math.copysign(_ALMOST_HALF, value))


@helper
def _pick_pixels(target: Pointer, line: Pointer, firsts: Pointer, count: int, inner: int) -> None:
    for column in range(count):
        pixel = pointer(line, firsts[column] * inner)
        for channel in range(inner):
            target[column * inner + channel] = pixel[channel]


@kernel
def pick(
    start: int,
    stop: int,
    source: Array,
    target: Array,
    row_firsts: Array,
    column_firsts: Array,
    geometry: Geometry,
    run: int,
) -> None:
    """The nearest modes. An item is `run` words of a line: whole pixels, or a part of one."""
    inner = geometry.inner
    pixels, parts = max(run // inner, 1), -(-inner // run)
    across = -(-geometry.columns // pixels) * parts
    last_read, last_written = -1, -1
    for item in range(start, stop):
        line, piece = divmod(item, across)
        left, channel = piece // parts * pixels, piece % parts * run
        count = min(pixels, geometry.columns - left)
        _, read, written = _locate(geometry, row_firsts, line)
        words, firsts = pointer(source, read), pointer(column_firsts, left)
        copies = pointer(target, written + left * inner + channel)
        if parts > 1:
            _copy(copies, pointer(words, firsts[0] * inner + channel), min(run, inner - channel))
        elif across == 1 and read == last_read:
            _copy(copies, pointer(target, last_written), count * inner)
        elif inner == 1:  # A constant lets the compiler drop the loop over channels.
            _pick_pixels(copies, words, firsts, count, 1)
        elif inner == 3:
            _pick_pixels(copies, words, firsts, count, 3)
        else:
            _pick_pixels(copies, words, firsts, count, inner)
        last_read, last_written = read, written


@helper
def _copy(target: Pointer, source: Pointer, length: int) -> None:
    for i in range(length):
        target[i] = source[i]


@summing_kernel
def direct(
    start: int,
    stop: int,
    scratch: Array,
    source: Array,
    source_dtype: int,
    target: Array,
    target_dtype: int,
    rows: Table,
    columns: Table,
    geometry: Geometry,
) -> None:
    """An item is as many elements of a line as `scratch` holds; it sums every tap of each."""
    sums, data, inner = pointer(scratch, 0), pointer(source, 0), geometry.inner
    bands = pointer(columns.firsts, 0), pointer(columns.counts, 0), pointer(columns.weights, 0)
    across = -(-geometry.columns * inner // scratch.size)
    for item in range(start, stop):
        line, piece = divmod(item, across)
        begin = piece * scratch.size
        length = min(scratch.size, geometry.columns * inner - begin)
        row, read, written = _locate(geometry, rows.firsts, line)
        _clear(sums, length)
        for tap in range(rows.counts[row]):
            scale = rows.weights[row * geometry.row_taps + tap]
            offset = read + tap * geometry.source.row
            share = bands, geometry, scale, sums, begin, length
            if inner < LANES:
                _add_elements(data, source_dtype, offset, share)
            else:
                _add_pixels(data, source_dtype, offset, *share)
        _store(pointer(target, 0), target_dtype, written + begin, sums, length)


@helper
def _add_pixels(
    data: Pointer,
    dtype: int,
    offset: int,
    columns: tuple[Pointer, Pointer, Pointer],
    geometry: Geometry,
    scale: float,
    sums: Pointer,
    begin: int,
    length: int,
) -> None:
    """Like `_add_elements`, a run of channels at a time."""
    firsts, counts, weights = columns
    column, channel = divmod(begin, geometry.inner)
    done = 0
    while done < length:
        run = min(geometry.inner - channel, length - done)
        band = geometry.inner, pointer(weights, column * geometry.column_taps), counts[column]
        first = offset + firsts[column] * geometry.inner + channel
        _add_runs(data, dtype, first, (*band, scale, pointer(sums, done), run))
        column, channel, done = column + 1, 0, done + run


@summing_kernel
def tiled(
    start: int,
    stop: int,
    scratch: Array,
    source: Array,
    target: Array,
    dtype: int,
    rows: Table,
    columns: Table,
    geometry: Geometry,
    tile_columns: int,
) -> None:
    """An item is `tile_columns` of LANES lines, which are summed down the rows and then along.

    The second sum runs on a transposed copy, with a line in each lane of a vector. So it is as
    quick for one channel as for many, and needs no padding of bands to a common length.
    """
    inner, pitch = geometry.inner, scratch.size // (2 * LANES)
    front, back = pointer(scratch, 0), pointer(scratch, LANES * pitch)
    row_stride = geometry.source.row
    across = -(-geometry.columns // tile_columns)
    for item in range(start, stop):
        top, left = item // across * LANES, item % across * tile_columns
        lanes, right = min(LANES, geometry.lines - top), min(left + tile_columns, geometry.columns)
        begin = columns.firsts[left] * inner
        span = (columns.firsts[right - 1] + columns.counts[right - 1]) * inner - begin
        length = (right - left) * inner

        for lane in range(lanes):
            row, read, _ = _locate(geometry, rows.firsts, top + lane)
            sums = pointer(front, lane * pitch)
            band = row_stride, pointer(rows.weights, row * geometry.row_taps), rows.counts[row]
            _clear(sums, span)
            _add_runs(pointer(source, 0), dtype, read + begin, (*band, _ONE, sums, span))
        for i in range(0, span, LANES):
            transpose_block(pointer(back, i * LANES), LANES, pointer(front, i), pitch)
        _sum_along(front, pointer(back, -begin * LANES), columns, geometry, left, right)
        for i in range(0, length, LANES):
            transpose_block(pointer(back, i), pitch, pointer(front, i * LANES), LANES)
        for lane in range(lanes):
            written = _locate(geometry, rows.firsts, top + lane)[2] + left * inner
            _store(pointer(target, 0), dtype, written, pointer(back, lane * pitch), length)


@helper
def _sum_along(
    sums: Pointer, vectors: Pointer, columns: Table, geometry: Geometry, left: int, right: int
) -> None:
    firsts, counts = pointer(columns.firsts, 0), pointer(columns.counts, 0)
    stride = geometry.inner * LANES
    for column in range(left, right):
        weights = pointer(columns.weights, column * geometry.column_taps)
        band, count = pointer(vectors, firsts[column] * stride), counts[column]
        pixel = pointer(sums, (column - left) * stride)
        for channel in range(geometry.inner):
            at = channel * LANES
            weigh_vectors(pointer(pixel, at), pointer(band, at), stride, weights, count)
