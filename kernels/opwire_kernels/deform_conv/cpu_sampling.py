"""numba kernels that walk the taps of a chunk of positions. Every array is flat.

`locate` fills a table that the others read:

- `corners` is [DG, tap, position, 4]: where each corner's channels start in `images`. That ends
  in a pixel of zeros, which stands in for the corners outside an image and those of a dead tap.
- `fractions` is [DG, tap, 2, position]: how far below and right of its first corner a tap lies.

`masks` is [DG, tap, position]. Gradients have the layouts of `masks` and `fractions`.
"""

from typing import Any, NamedTuple

import numpy as np

from opwire_kernels.deform_conv.columns import Chunk
from opwire_kernels.deform_conv.lanes import LANES, load, store, total, zeros
from opwire_kernels.devices.jit import helper, kernel
from opwire_kernels.tensors import Array

_ZERO = np.float32(0)
_ONE = np.float32(1)
_at = np.uint64  # An index that numba need not check for a negative value.

_STRIPE_BITS = 10
_GOLDEN_RATIO = 40503  # Of 2**16.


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


@kernel
def locate(shape: Geometry, chunk: Chunk, corners: Array, fractions: Array) -> None:
    """`fractions` arrives holding the offsets."""
    done = 0
    while done < chunk.length:
        line, first_x = divmod(chunk.first + done, shape.output_width)
        sample, y = divmod(line, shape.output_height)
        run = min(chunk.length - done, shape.output_width - first_x)
        for channel in range(shape.groups * shape.taps):
            group = channel // shape.taps
            p, q = divmod(channel - group * shape.taps, shape.filter_width)
            plane = (sample * shape.groups + group) * shape.height
            top = np.float32(y * shape.stride_y - shape.padding_y + p * shape.dilation_y)
            left = first_x * shape.stride_x - shape.padding_x + q * shape.dilation_x
            for i in range(run):
                entry = channel * chunk.length + done + i
                down, right = _fraction_indices(chunk, channel, done + i)
                u = top + fractions[down]
                v = np.float32(left + i * shape.stride_x) + fractions[right]
                if not ((u > -1) & (u < shape.height) & (v > -1) & (v < shape.width)):
                    u = v = np.float32(-2)  # Every corner of this place is outside.
                fractions[down], fractions[right] = u - np.floor(u), v - np.floor(v)
                _set_corners(shape, corners, entry, plane, int(np.floor(u)), int(np.floor(v)))
        done += run


@helper
def _set_corners(
    shape: Geometry, corners: Array, entry: int, plane: int, row: int, column: int
) -> None:
    for i in range(2):
        for j in range(2):
            inside = (_at(row + i) < _at(shape.height)) & (_at(column + j) < _at(shape.width))
            start = ((plane + row + i) * shape.width + column + j) * shape.depth
            corners[_at(4 * entry + 2 * i + j)] = start if inside else shape.outside


@helper
def _fraction_indices(chunk: Chunk, channel: int, position: int) -> tuple[Any, Any]:
    down = 2 * channel * chunk.length + position
    return _at(down), _at(down + chunk.length)


@helper
def _column_start(shape: Geometry, chunk: Chunk, group: int, position: int, tap: int) -> int:
    within = tap * chunk.tap_stride + group * shape.depth
    return chunk.origin + position * chunk.position_stride + within


@helper
def _corners_of(corners: Array, entry: int) -> tuple[Any, ...]:
    at = 4 * entry
    return corners[_at(at)], corners[_at(at + 1)], corners[_at(at + 2)], corners[_at(at + 3)]


@helper
def _factors(down: Any, right: Any, mask: Any) -> tuple[Any, ...]:
    upper, lower, left = mask * (_ONE - down), mask * down, _ONE - right
    return upper * left, upper * right, lower * left, lower * right


@helper
def _blend(images: Array, starts: Any, factors: Any, c: int, like: Any) -> Any:
    return (
        factors[0] * load(images, starts[0] + c, like)
        + factors[1] * load(images, starts[1] + c, like)
        + factors[2] * load(images, starts[2] + c, like)
        + factors[3] * load(images, starts[3] + c, like)
    )


@kernel
def sample_columns(
    shape: Geometry,
    chunk: Chunk,
    corners: Array,
    fractions: Array,
    masks: Array,
    images: Array,
    columns: Array,
) -> None:
    whole = shape.depth // LANES * LANES
    for group in range(shape.groups):
        for position in range(chunk.length):
            for tap in range(shape.taps):
                channel = group * shape.taps + tap
                entry = channel * chunk.length + position
                down, right = _fraction_indices(chunk, channel, position)
                factors = _factors(fractions[down], fractions[right], masks[_at(entry)])
                starts = _corners_of(corners, entry)
                column = _column_start(shape, chunk, group, position, tap)
                c = 0
                while c < whole:
                    store(columns, column + c, _blend(images, starts, factors, c, zeros()))
                    c += LANES
                while c < shape.depth:
                    store(columns, column + c, _blend(images, starts, factors, c, _ZERO))
                    c += 1


@helper
def _add_slopes(sums: Any, t: Any, images: Array, starts: Any, a: Any, b: Any, c: int) -> Any:
    """Adds `t` times the sample, its slope downwards, and its slope to the right."""
    x00, x01 = load(images, starts[0] + c, t), load(images, starts[1] + c, t)
    x10, x11 = load(images, starts[2] + c, t), load(images, starts[3] + c, t)
    up, left = _ONE - a, _ONE - b
    return (
        sums[0] + t * (up * (left * x00 + b * x01) + a * (left * x10 + b * x11)),
        sums[1] + t * (left * (x10 - x00) + b * (x11 - x01)),
        sums[2] + t * (up * (x01 - x00) + a * (x11 - x10)),
    )


@kernel
def tap_gradients(
    shape: Geometry,
    chunk: Chunk,
    corners: Array,
    fractions: Array,
    masks: Array,
    images: Array,
    columns: Array,
    offset_grads: Array,
    mask_grads: Array,
) -> None:
    """`columns` holds their gradient."""
    whole = shape.depth // LANES * LANES
    for group in range(shape.groups):
        for position in range(chunk.length):
            for tap in range(shape.taps):
                channel = group * shape.taps + tap
                entry = channel * chunk.length + position
                down, right = _fraction_indices(chunk, channel, position)
                a, b = fractions[down], fractions[right]
                starts = _corners_of(corners, entry)
                column = _column_start(shape, chunk, group, position, tap)
                c, sums = 0, (_ZERO, _ZERO, _ZERO)
                if starts[0] == starts[1] == starts[2] == starts[3]:  # A dead tap.
                    c = shape.depth
                elif whole:
                    wide = zeros(), zeros(), zeros()
                    while c < whole:
                        vector = load(columns, column + c, zeros())
                        wide = _add_slopes(wide, vector, images, starts, a, b, c)
                        c += LANES
                    sums = total(wide[0]), total(wide[1]), total(wide[2])
                while c < shape.depth:
                    sums = _add_slopes(sums, columns[_at(column + c)], images, starts, a, b, c)
                    c += 1
                mask_grads[_at(entry)] = sums[0]
                offset_grads[down] = sums[1] * masks[_at(entry)]
                offset_grads[right] = sums[2] * masks[_at(entry)]


@helper
def _band_of(start: int, bands: int) -> int:
    """Deals stripes of an image out evenly, whatever its width."""
    return ((start >> _STRIPE_BITS) * _GOLDEN_RATIO & 0xFFFF) * bands >> 16


@helper
def _add_scaled(sums: Array, start: int, factor: Any, columns: Array, column: int, n: int) -> None:
    c = 0
    while c + LANES <= n:
        term = factor * load(columns, column + c, zeros())
        store(sums, start + c, load(sums, start + c, term) + term)
        c += LANES
    while c < n:
        sums[_at(start + c)] += factor * columns[_at(column + c)]
        c += 1


@kernel
def scatter(
    shape: Geometry,
    chunk: Chunk,
    corners: Array,
    fractions: Array,
    masks: Array,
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
    for group in range(start // bands, (stop - 1) // bands + 1):
        low, high = start - group * bands, stop - group * bands
        for position in range(chunk.length):
            for tap in range(shape.taps):
                channel = group * shape.taps + tap
                entry = channel * chunk.length + position
                down, right = _fraction_indices(chunk, channel, position)
                factors = _factors(fractions[down], fractions[right], masks[_at(entry)])
                column = _column_start(shape, chunk, group, position, tap)
                for i in range(4):
                    corner = corners[_at(4 * entry + i)]
                    if corner != shape.outside and low <= _band_of(corner, bands) < high:
                        _add_scaled(sums, corner, factors[i], columns, column, shape.depth)
