"""The CPU's resize kernels. Each does items start..stop-1 of one window of rows and columns.

Tensors come as bytes. Kernels that sum also get the dtype, as its position in spec.DTYPES.
"""

from typing import NamedTuple

import numpy as np

from opwire_kernels.devices.cpu.jit import helper, kernel, summing_kernel
from opwire_kernels.devices.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    broadcast,
    copy_run,
    do_not_unroll,
    load,
    pointer,
    reinterpret,
    shuffler,
    store,
)
from opwire_kernels.ops.resize.cpu.runs import (
    FLOAT32_CODE,
    Band,
    Bands,
    Elements,
    add_elements,
    as_int,
    clear,
    store_sums,
    store_zeros,
    weigh,
    weigh_runs,
)
from opwire_kernels.ops.resize.cpu.tables import Table
from opwire_kernels.ops.resize.stages import Strides
from opwire_kernels.tensors import Array

PICK_RUN = 1 << 16  # bytes

_FOUR_CHANNELS = 4 * LANES
_ZERO, _ONE = np.float32(0), np.float32(1)
# The last field of a Band. With Python's own bools, numba would compile a helper for each.
_REPLACE, _ADD = np.False_, np.True_
# The steps of a transposition. Both are cheap on x86.
_interleave = shuffler([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15])
_swap_halves = shuffler([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])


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
    """The nearest modes. An item is `pixels` pixels of a line, or one of a huge pixel's `parts`."""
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
            copy_run(copies, 0, originals, firsts[0] * size + byte, min(PICK_RUN, size - byte))
        elif across == 1 and read == last_read:
            copy_run(copies, 0, target, last_written, count * size)
        else:
            _pick_pixels((copies, originals, firsts, count), size)
        last_read, last_written = read, written


@helper
def _pick_pixels(run: tuple[Pointer, Pointer, Pointer, int], size: int) -> None:
    """Passes common sizes as constants, so that a copy is a move or two and not a call."""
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
        copy_run(target, column * size, line, firsts[column] * size, size)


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
        store_sums((pointer(target, 0), target_dtype, written + begin), sums, length)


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
                    store_sums(elements, pointer(back, lane * pitch), length)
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
    zeros, start, lanes = broadcast(_ZERO, LANES), as_int(0), as_int(LANES)
    for i in range(0, span, LANES):
        _transpose_block(pointer(back, i * LANES), lanes, pointer(front, i), pitch)
    stride = inner * LANES
    for column in range(left, right):
        sums = pointer(front, (column - left) * stride)
        first = pointer(back, (firsts[column] - firsts[left]) * stride)
        band = stride, pointer(weights, column * taps), as_int(counts[column]), _ONE, _REPLACE
        source = reinterpret(first, np.uint8), FLOAT32_CODE, start
        if inner == 1:
            weigh(sums, source, start, lanes, band, zeros)
        elif inner == 3:
            _weigh_three_channels(sums, first, band)
        else:
            done = weigh(sums, source, start, stride, band, broadcast(_ZERO, _FOUR_CHANNELS))
            weigh(sums, source, done, stride, band, zeros)
    for i in range(0, (right - left) * inner, LANES):
        _transpose_block(pointer(back, i), pitch, pointer(front, i * LANES), lanes)


@helper
def _weigh_three_channels(sums: Pointer, source: Pointer, band: Band) -> None:
    """`weigh` cannot do these at once, since a vector's length is a power of two."""
    stride, weights, count, _, _ = band
    red = green = blue = broadcast(_ZERO, LANES)
    for tap in range(count):
        do_not_unroll()
        red += weights[tap] * load(source, tap * stride, red)
        green += weights[tap] * load(source, tap * stride + LANES, green)
        blue += weights[tap] * load(source, tap * stride + 2 * LANES, blue)
    store(sums, 0, red)
    store(sums, LANES, green)
    store(sums, 2 * LANES, blue)


@helper
def _transpose_block(target: Pointer, target_pitch: int, source: Pointer, pitch: int) -> None:
    """Transposes 8 x 8 floats: each quarter in itself, and then two quarters change places."""
    upper = _transpose_quarters(source, pitch)
    lower = _transpose_quarters(pointer(source, 4 * pitch), pitch)
    for row in range(4):
        lefts, rights = _swap_halves(upper[row], lower[row])
        store(target, row * target_pitch, lefts)
        store(target, (row + 4) * target_pitch, rights)


@helper
def _transpose_quarters(source: Pointer, pitch: int) -> tuple[Vector, ...]:
    """Four rows, as two 4 x 4 blocks side by side, each of them transposed."""
    like = broadcast(_ZERO, LANES)
    a, c = _interleave(load(source, 0, like), load(source, 2 * pitch, like))
    b, d = _interleave(load(source, pitch, like), load(source, 3 * pitch, like))
    return _interleave(a, b) + _interleave(c, d)
