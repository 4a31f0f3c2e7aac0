"""What the numba kernels share: a tile of results, and reading the image under it.

Every array is flat. A kernel's sums are [convolution, channel, pixel], in lines `pitch` long.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import overload

from opwire_kernels.devices.cpu.jit import helper
from opwire_kernels.tensors import Array

# The block of sums that the matrix product keeps in registers.
BLOCK_CHANNELS = 4
BLOCK_PIXELS = 16

Line = tuple[int, int]  # Positions that are a stride apart: the first, and how many.

unsigned = np.uintp  # For indices: numba's test for a negative one would stop vectorising.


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
    pitch: int


@helper
def plane_start(channel: int, pixels: int, pack: int) -> int:
    """Where a channel, counted through the whole batch, starts. Its pixels are `pack` apart."""
    lane = channel & (pack - 1)
    return (channel - lane) * pixels + lane


@helper
def clear(target: Array, start: int, stop: int) -> None:
    for i in range(start, stop):
        target[unsigned(i)] = 0


@helper
def position(axis: Axis, output: int, tap: int) -> int:
    return axis.origin + output * axis.stride + tap * axis.step


def operand(target: Array, source: Array, at: int, partner: int) -> Any:
    """An element of `source`, as `target` holds it.

    An int32 target packs two int16: source[at], and source[at + partner] (0 if `partner` is 0).
    """
    raise NotImplementedError("only kernels can call this")


def _single(target: Any, source: Any, at: Any, partner: Any) -> Any:
    return source[unsigned(at)]


def _pair(target: Any, source: Any, at: Any, partner: Any) -> Any:
    high = source[unsigned(at + partner)] << 16
    return np.int32((source[unsigned(at)] & 0xFFFF) | (high & (-1 if partner else 0)))


def _select_operand(target: Any, source: Any, at: Any, partner: Any) -> Any:
    return _pair if target.dtype == numba.int32 else _single


overload(operand, jit_options={"forceinline": True})(_select_operand)


@helper
def _read_row(
    target: Array, at: int, x: Array, start: int, step: int, count: int, partner: int
) -> None:
    if step == 4:  # NCHW4. The compiler vectorises only a step of 1 or a constant one.
        for i in range(count):
            target[unsigned(at + i)] = operand(target, x, start + i * 4, partner)
    else:
        for i in range(count):
            target[unsigned(at + i)] = operand(target, x, start + i * step, partner)


@helper
def read_grid(
    target: Array,
    at: int,
    x: Array,
    geometry: Geometry,
    channel: int,
    rows: Line,
    columns: Line,
    partner: int,
) -> None:
    """Copies pixels of one channel as `operand`s, with zeros for those outside the image."""
    pack, height, width = geometry.pack, geometry.down.image, geometry.across.image
    (top, row_count), (left, length), stride = rows, columns, geometry.across.stride
    first = min(max(-(left // stride), 0), length)
    last = min(max(-((left - width) // stride), first), length)
    corner = plane_start(channel, height * width, pack) + (left + first * stride) * pack
    for i in range(row_count):
        row = top + i * geometry.down.stride
        count = last - first if 0 <= row < height else 0
        start = corner + row * width * pack
        clear(target, at, at + first)
        _read_row(target, at + first, x, start, stride * pack, count, partner)
        clear(target, at + first + count, at + length)
        at += length
