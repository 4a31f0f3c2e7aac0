"""numba kernels that walk the taps of a chunk of positions. Every array is flat.

`locate` fills a table that the others read:

- `corners` is [DG, tap, position, 4]: where each corner's channels start in `images`. `images` ends
  in a pixel of zeros, used for corners outside the image. A tap with no corner inside is dead.
- `fractions` is [DG, tap, 2, position]: how far below and right of its first corner a tap lies.

`masks` is [DG, tap, position]. Gradients have the layouts of `masks` and `fractions`.

A row is one tap of one deformable group, at every position. A group often has exactly LANES
channels, and a loop of one turn is mostly overhead. So each kernel has a branch that passes that
depth as a constant, which lets the compiler remove the loops.

A kernel does one `Part`: some rows, or some channels of one. The images, sums and columns that it
is given start at the part's first channel.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opwire_kernels.devices.cpu.device import Steps
from opwire_kernels.devices.cpu.jit import helper, kernel
from opwire_kernels.devices.cpu.simd import LANES, broadcast, load, prefetch, store, total
from opwire_kernels.ops.deform_conv.columns import Chunk, spans
from opwire_kernels.tensors import Array, ceil_div

Table: TypeAlias = tuple[Array, Array, Array]  # corners, fractions, masks

_ZERO = np.float32(0)
_ONE = np.float32(1)
_NOWHERE = np.float32(-2)  # Every corner of this place is outside.
_at = np.uint64  # An index that numba need not check for a negative value.

_PART_VECTORS = 1 << 16  # Each takes nanoseconds, or half a microsecond if it is denormal.
_CACHE_LINE = 16  # In elements.
_POSITIONS_AHEAD = 8
_STRIPE_BITS = 10
_GOLDEN_RATIO = 40503  # 2**16 / 1.618, a multiplier that hashes evenly.


class Geometry(NamedTuple):
    height: int
    width: int
    filter_width: int
    taps: int
    stride_y: int
    stride_x: int
    padding_y: int
    padding_x: int
    dilation_y: int
    dilation_x: int
    output_height: int
    output_width: int
    groups: int  # Deformable ones.
    depth: int
    outside: int  # Where the pixel of zeros starts.


class _Row(NamedTuple):
    corners: Array
    downs: Array
    rights: Array
    masks: Array
    column: int  # Where the first position's channels start in the columns.
    stride: int  # From there to the next position's.


Part: TypeAlias = tuple[int, int, int]  # Its first row, the row after its last, and its channels.


def parts(rows: range, depth: int, length: int) -> Iterator[tuple[int, Part]]:
    """The first channel of each part, and the part."""
    channels = min(depth, LANES * ceil_div(_PART_VECTORS, length))
    vectors = length * (1 + sum(divmod(channels, LANES)))
    for first, count in spans(len(rows), ceil_div(_PART_VECTORS, vectors)):
        for channel, width in spans(depth, channels):
            yield channel, (rows[first], rows[first] + count, width)


def locate(shape: Geometry, chunk: Chunk, corners: Array, fractions: Array) -> Steps:
    """`fractions` arrives holding the offsets."""
    for _, part in parts(range(shape.groups * shape.taps), 1, chunk.length):
        _locate(shape, chunk, part, corners, fractions, fractions[chunk.length :])
        yield


@kernel
def _locate(
    shape: Geometry, chunk: Chunk, part: Part, corners: Array, downs: Array, rights: Array
) -> None:
    """Fills the table. `downs` and `rights` are two views of `fractions`.

    Two views, and rows as the outer loop, let the compiler prove no overlap and so vectorise.
    """
    for row in range(part[0], part[1]):
        group, tap = divmod(row, shape.taps)
        p, q = divmod(tap, shape.filter_width)
        done = 0
        while done < chunk.length:  # One line of the output at a time.
            line, x = divmod(chunk.first + done, shape.output_width)
            sample, y = divmod(line, shape.output_height)
            run = min(chunk.length - done, shape.output_width - x)
            top = y * shape.stride_y - shape.padding_y + p * shape.dilation_y
            left = x * shape.stride_x - shape.padding_x + q * shape.dilation_x
            first, plane = row * chunk.length + done, sample * shape.groups + group
            for i in range(run):
                at = _at(first + row * chunk.length + i)
                u = np.float32(top) + downs[at]
                v = np.float32(left + i * shape.stride_x) + rights[at]
                starts, (downs[at], rights[at]) = _land(shape, plane, u, v)
                entry = 4 * (first + i)
                corners[_at(entry)], corners[_at(entry + 1)] = starts[:2]
                corners[_at(entry + 2)], corners[_at(entry + 3)] = starts[2:]
            done += run


@helper
def _land(shape: Geometry, plane: int, u: Any, v: Any) -> Any:
    """The corners and the fractions of a tap. With no branch in here, `_locate` is vectorised."""
    alive = (u > -1) & (u < shape.height) & (v > -1) & (v < shape.width)
    u, v = (u if alive else _NOWHERE), (v if alive else _NOWHERE)
    row, column = int(np.floor(u)), int(np.floor(v))
    upper = ((plane * shape.height + row) * shape.width + column) * shape.depth
    lower = upper + shape.width * shape.depth
    top, bottom = _at(row) < _at(shape.height), _at(row + 1) < _at(shape.height)
    left, right = _at(column) < _at(shape.width), _at(column + 1) < _at(shape.width)
    starts = (
        upper if top & left else shape.outside,
        upper + shape.depth if top & right else shape.outside,
        lower if bottom & left else shape.outside,
        lower + shape.depth if bottom & right else shape.outside,
    )
    return starts, (u - np.floor(u), v - np.floor(v))


@helper
def _row(shape: Geometry, chunk: Chunk, table: Table, row: int) -> _Row:
    corners, fractions, masks = table
    group, tap = divmod(row, shape.taps)
    first = row * chunk.length
    return _Row(
        corners[4 * first :],
        fractions[2 * first :],
        fractions[2 * first + chunk.length :],
        masks[first : first + chunk.length],
        chunk.origin + tap * chunk.tap_stride + group * shape.depth,
        chunk.position_stride,
    )


@helper
def _corners(row: _Row, position: int) -> tuple[Any, ...]:
    starts, at = row.corners, 4 * position
    return starts[_at(at)], starts[_at(at + 1)], starts[_at(at + 2)], starts[_at(at + 3)]


@helper
def _factors(row: _Row, position: int) -> tuple[Any, ...]:
    down, right, mask = row.downs[position], row.rights[position], row.masks[position]
    upper, lower, left = mask * (_ONE - down), mask * down, _ONE - right
    return upper * left, upper * right, lower * left, lower * right


@helper
def _look_ahead(row: _Row, columns: Array, column: int, depth: int) -> None:
    """Prefetches a later position's column, which is too far off for the hardware to foresee."""
    for c in range(0, depth, _CACHE_LINE):
        prefetch(columns, column + _POSITIONS_AHEAD * row.stride + c)


@kernel
def sample_columns(
    shape: Geometry, chunk: Chunk, part: Part, table: Table, images: Array, columns: Array
) -> None:
    top, bottom, depth = part
    for number in range(top, bottom):
        row = _row(shape, chunk, table, number)
        if depth == LANES:
            _sample_row(row, images, columns, LANES)
        else:
            _sample_row(row, images, columns, depth)


@helper
def _sample_row(row: _Row, images: Array, columns: Array, depth: int) -> None:
    whole, zeros = depth // LANES * LANES, broadcast(_ZERO, LANES)
    for position in range(row.masks.size):
        starts, factors = _corners(row, position), _factors(row, position)
        column = row.column + position * row.stride
        for c in range(0, whole, LANES):
            store(columns, column + c, _blend(images, starts, factors, c, zeros))
        for c in range(depth % LANES):
            store(columns, column + whole + c, _blend(images, starts, factors, whole + c, _ZERO))


@helper
def _blend(images: Array, starts: Any, factors: Any, c: int, like: Any) -> Any:
    return (
        factors[0] * load(images, starts[0] + c, like)
        + factors[1] * load(images, starts[1] + c, like)
        + factors[2] * load(images, starts[2] + c, like)
        + factors[3] * load(images, starts[3] + c, like)
    )


@kernel
def tap_gradients(
    shape: Geometry,
    chunk: Chunk,
    part: Part,
    table: Table,
    images: Array,
    columns: Array,
    offset_grads: Array,
    mask_grads: Array,
    adds: bool,
) -> None:
    """`columns` holds their gradient. With `adds`, it adds to what earlier channels gave."""
    top, bottom, depth = part
    for number in range(top, bottom):
        row, first = _row(shape, chunk, table, number), number * chunk.length
        grads = (
            mask_grads[first:],
            offset_grads[2 * first :],
            offset_grads[2 * first + chunk.length :],
        )
        if depth == LANES:
            _differentiate_row(row, images, columns, grads, adds, LANES)
        else:
            _differentiate_row(row, images, columns, grads, adds, depth)


@helper
def _differentiate_row(
    row: _Row, images: Array, columns: Array, grads: Any, adds: bool, depth: int
) -> None:
    whole, zeros = depth // LANES * LANES, broadcast(_ZERO, LANES)
    for position in range(row.masks.size):
        tap = _corners(row, position), row.downs[position], row.rights[position]
        column = row.column + position * row.stride
        _look_ahead(row, columns, column, depth)
        wide = zeros, zeros, zeros
        for c in range(0, whole, LANES):
            wide = _add_slopes(wide, load(columns, column + c, zeros), images, tap, c)
        sums = total(wide[0]), total(wide[1]), total(wide[2])
        for c in range(depth % LANES):
            sums = _add_slopes(sums, columns[_at(column + whole + c)], images, tap, whole + c)
        if min(tap[0]) == max(tap[0]):  # A dead tap ignores even an infinite weight.
            sums = _ZERO, _ZERO, _ZERO
        mask = row.masks[position]
        sums = sums[0], sums[1] * mask, sums[2] * mask
        if adds:
            earlier = grads[0][position], grads[1][position], grads[2][position]
            sums = earlier[0] + sums[0], earlier[1] + sums[1], earlier[2] + sums[2]
        grads[0][position], grads[1][position], grads[2][position] = sums


@helper
def _add_slopes(sums: Any, t: Any, images: Array, tap: Any, c: int) -> Any:
    """Adds `t` times the sample, its slope downwards, and its slope to the right."""
    starts, a, b = tap
    x00, x01 = load(images, starts[0] + c, t), load(images, starts[1] + c, t)
    x10, x11 = load(images, starts[2] + c, t), load(images, starts[3] + c, t)
    up, left = _ONE - a, _ONE - b
    return (
        sums[0] + t * (up * (left * x00 + b * x01) + a * (left * x10 + b * x11)),
        sums[1] + t * (left * (x10 - x00) + b * (x11 - x01)),
        sums[2] + t * (up * (x01 - x00) + a * (x11 - x10)),
    )


@kernel
def scatter(
    shape: Geometry,
    chunk: Chunk,
    part: Part,
    table: Table,
    sums: Array,
    columns: Array,
    start: int,
    stop: int,
    bands: int,
) -> None:
    """Adds the gradient in `columns` to shares start..stop-1 of `sums`, which is like `images`.

    A share is one of the `bands` of a deformable group. Shares have no element in common, and
    each element gets its terms in one order, whoever takes which share.
    """
    top, bottom, depth = part
    for number in range(top, bottom):
        row, first = _row(shape, chunk, table, number), number // shape.taps * bands
        if depth == LANES and bands == 1:
            _scatter_row(row, sums, columns, shape.outside, (0, 1, 1), LANES)
        else:
            share = start - first, stop - first, bands
            _scatter_row(row, sums, columns, shape.outside, share, depth)


@helper
def _scatter_row(
    row: _Row, sums: Array, columns: Array, outside: int, share: Any, depth: int
) -> None:
    low, high, bands = share
    whole, zeros = depth // LANES * LANES, broadcast(_ZERO, LANES)
    for position in range(row.masks.size):
        factors, column = _factors(row, position), row.column + position * row.stride
        _look_ahead(row, columns, column, depth)
        for i in range(4):
            corner = row.corners[_at(4 * position + i)]
            if corner == outside or not low <= _band_of(corner, bands) < high:
                continue
            for c in range(0, whole, LANES):
                _add(sums, corner + c, factors[i] * load(columns, column + c, zeros))
            for c in range(depth % LANES):
                _add(sums, corner + whole + c, factors[i] * columns[_at(column + whole + c)])


@helper
def _add(sums: Array, index: int, term: Any) -> None:
    store(sums, index, load(sums, index, term) + term)


@helper
def _band_of(start: int, bands: int) -> int:
    """The band that an element belongs to. Hashing spreads stripes evenly for any image width."""
    return ((start >> _STRIPE_BITS) * _GOLDEN_RATIO & 0xFFFF) * bands >> 16
