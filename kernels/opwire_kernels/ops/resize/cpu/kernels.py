"""The CPU's resize kernels. Each does items start..stop-1 of one window of rows and columns.

Tensors come as bytes, and to the kernels that sum, with their dtype's place in spec.DTYPES.
"""

from typing import NamedTuple

import numpy as np

from opwire_kernels.devices.cpu.jit import helper, kernel, summing_kernel
from opwire_kernels.ops.resize.cpu.runs import (
    Bands,
    Elements,
    add_elements,
    clear,
    store,
    store_zeros,
    weigh_runs,
)
from opwire_kernels.ops.resize.cpu.simd import (
    LANES,
    Pointer,
    copy,
    pointer,
    transpose_block,
    weigher,
)
from opwire_kernels.ops.resize.cpu.tables import Table
from opwire_kernels.ops.resize.stages import Strides
from opwire_kernels.tensors import Array

PICK_RUN = 1 << 16  # bytes

_ONE = np.float32(1)
# What becomes of earlier sums. With Python's own bools, numba would compile a helper for each.
_REPLACE, _ADD = np.False_, np.True_
_weigh_one_channel, _weigh_three_channels, _weigh_four_channels = map(weigher, (1, 3, 4))


class Geometry(NamedTuple):
    """What one call covers: a window of rows and one of columns, in every plane."""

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
def _locate(geometry: Geometry, row_firsts: Pointer, line: int) -> tuple[int, int, int]:
    """A line's row in the window, and where its first source line and its target start."""
    rest, middle = divmod(line, geometry.middle)
    outer, row = divmod(rest, geometry.rows)
    source, target = geometry.source, geometry.target
    read = outer * source.outer + row_firsts[row] * source.row + middle * source.middle
    written = outer * target.outer + row * target.row + middle * target.middle
    return row, read, geometry.target_start + written


@helper
def _bands(table: Table, taps: int) -> Bands:
    return pointer(table.firsts, 0), pointer(table.counts, 0), pointer(table.weights, 0), taps


@kernel
def pick(
    start: int,
    stop: int,
    source: Array,
    target: Array,
    row_firsts: Array,
    column_firsts: Array,
    geometry: Geometry,
    pixels: int,
    parts: int,
) -> None:
    """The nearest modes. An item is so many `pixels` of a line, or one of a pixel's `parts`."""
    size = geometry.inner
    across = -(-geometry.columns // pixels) * parts
    last_read, last_written = -1, -1
    for item in range(start, stop):
        line, piece = divmod(item, across)
        left, byte = piece // parts * pixels, piece % parts * PICK_RUN
        count = min(pixels, geometry.columns - left)
        _, read, written = _locate(geometry, pointer(row_firsts, 0), line)
        originals, firsts = pointer(source, read), pointer(column_firsts, left)
        copies = pointer(target, written + left * size + byte)
        if parts > 1:
            copy(copies, pointer(originals, firsts[0] * size + byte), min(PICK_RUN, size - byte))
        elif across == 1 and read == last_read:
            copy(copies, pointer(target, last_written), count * size)
        else:
            _pick_pixels((copies, originals, firsts, count), size)
        last_read, last_written = read, written


@helper
def _pick_pixels(run: tuple[Pointer, Pointer, Pointer, int], size: int) -> None:
    """With its size a constant, a small pixel takes a move or two instead of a call."""
    if size == 1:
        _copy_pixels(*run, 1)
    elif size == 2:
        _copy_pixels(*run, 2)
    elif size == 3:
        _copy_pixels(*run, 3)
    elif size == 4:
        _copy_pixels(*run, 4)
    elif size == 8:
        _copy_pixels(*run, 8)
    elif size == 12:
        _copy_pixels(*run, 12)
    else:
        _copy_pixels(*run, size)


@helper
def _copy_pixels(target: Pointer, line: Pointer, firsts: Pointer, count: int, size: int) -> None:
    for column in range(count):
        copy(pointer(target, column * size), pointer(line, firsts[column] * size), size)


@summing_kernel
def direct(
    start: int,
    stop: int,
    scratch: Array,
    source: Array,
    target: Array,
    source_dtype: int,
    target_dtype: int,
    rows: Table,
    columns: Table,
    geometry: Geometry,
) -> None:
    """An item is as many elements of a line as `scratch` holds; it sums every tap of each."""
    sums, inner = pointer(scratch, 0), geometry.inner
    row_firsts, row_counts, row_weights, row_taps = _bands(rows, geometry.row_taps)
    bands = _bands(columns, geometry.column_taps)
    across = -(-geometry.columns * inner // scratch.size)
    for item in range(start, stop):
        line, piece = divmod(item, across)
        begin = piece * scratch.size
        length = min(scratch.size, geometry.columns * inner - begin)
        row, read, written = _locate(geometry, row_firsts, line)
        clear(sums, length)
        for tap in range(row_counts[row]):
            elements = pointer(source, 0), source_dtype, read + tap * geometry.source.row
            share = sums, begin, length, bands, inner, row_weights[row * row_taps + tap]
            if inner < LANES:
                add_elements(elements, share)
            else:
                _add_pixels(elements, *share)
        store((pointer(target, 0), target_dtype, written + begin), sums, length)


@helper
def _add_pixels(
    line: Elements, sums: Pointer, begin: int, length: int, bands: Bands, inner: int, scale: float
) -> None:
    """Like `add_elements`, a run of channels at a time."""
    data, dtype, offset = line
    firsts, counts, weights, taps = bands
    column, channel = divmod(begin, inner)
    done = 0
    while done < length:
        run = min(inner - channel, length - done)
        first = data, dtype, offset + firsts[column] * inner + channel
        band = inner, pointer(weights, column * taps), counts[column], scale, _ADD
        weigh_runs(first, (pointer(sums, done), run, band))
        column, channel, done = column + 1, 0, done + run


@kernel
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
    height: int,
    width: int,
) -> None:
    """An item is a tile. LANES of its lines at a time are summed down the rows, then along."""
    inner, pitch = geometry.inner, scratch.size // (2 * LANES)
    front, back = pointer(scratch, 0), pointer(scratch, LANES * pitch)
    row_firsts, row_counts, row_weights, row_taps = _bands(rows, geometry.row_taps)
    bands = _bands(columns, geometry.column_taps)
    across = -(-geometry.columns // width)
    lane_targets = np.empty(LANES, np.int64)
    for item in range(start, stop):
        top, left = item // across * height, item % across * width
        bottom, right = min(top + height, geometry.lines), min(left + width, geometry.columns)
        begin = columns.firsts[left] * inner
        span = (columns.firsts[right - 1] + columns.counts[right - 1]) * inner - begin
        length, lanes = (right - left) * inner, 0
        for line in range(top, bottom):
            row, read, written = _locate(geometry, row_firsts, line)
            written += left * inner
            count = row_counts[row]
            if count > 0:
                weights = pointer(row_weights, row * row_taps)
                band = geometry.source.row, weights, count, _ONE, _REPLACE
                elements = pointer(source, 0), dtype, read + begin
                weigh_runs(elements, (pointer(front, lanes * pitch), span, band))
                lane_targets[lanes] = written
                lanes += 1
            else:  # Most rows in the gradient of a steep shrink.
                store_zeros((pointer(target, 0), dtype, written), length)
            if lanes == LANES or (lanes > 0 and line == bottom - 1):
                _sum_along(front, back, pitch, span, bands, inner, left, right)
                for lane in range(lanes):
                    elements = pointer(target, 0), dtype, lane_targets[lane]
                    store(elements, pointer(back, lane * pitch), length)
                lanes = 0


@helper
def _sum_along(
    front: Pointer,
    back: Pointer,
    pitch: int,
    span: int,
    bands: Bands,
    inner: int,
    left: int,
    right: int,
) -> None:
    """Sums LANES lines in `front` along their columns, into `back`.

    It works on a transposed copy, with a line in each lane of a vector. So it is as quick for one
    channel as for many, and needs no padding of bands to a common length.
    """
    firsts, counts, weights, taps = bands
    for i in range(0, span, LANES):
        transpose_block(pointer(back, i * LANES), LANES, pointer(front, i), pitch)
    stride = inner * LANES
    vectors = pointer(back, -firsts[left] * stride)
    for column in range(left, right):
        sums, first = (
            pointer(front, (column - left) * stride),
            pointer(vectors, firsts[column] * stride),
        )
        band = stride, pointer(weights, column * taps), counts[column], _ONE, _REPLACE
        if inner == 1:
            _weigh_one_channel(sums, first, band)
        elif inner == 3:
            _weigh_three_channels(sums, first, band)
        else:
            fours = inner // 4 * 4 * LANES
            for i in range(0, fours, 4 * LANES):
                _weigh_four_channels(pointer(sums, i), pointer(first, i), band)
            for i in range(fours, stride, LANES):
                _weigh_one_channel(pointer(sums, i), pointer(first, i), band)
    for i in range(0, (right - left) * inner, LANES):
        transpose_block(pointer(back, i), pitch, pointer(front, i * LANES), LANES)
