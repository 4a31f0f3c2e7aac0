"""How the taps of a chunk are shared among threads, as the structs of taps.cuh."""

import functools
from typing import NamedTuple

import numpy as np

from opwire_kernels.devices.cuda.gpu import BLOCK
from opwire_kernels.devices.cuda.kernel import divisor, short_divisor, struct
from opwire_kernels.ops.deform_conv.columns import Chunk
from opwire_kernels.ops.deform_conv.spec import DeformConv
from opwire_kernels.tensors import INT32, INT64, DType, ceil_div, round_up
from opwire_kernels.window import Window

# A warp walks the channels of a tap one after another, so one launch takes no more than these.
MOST_CHANNELS = 1 << 16

_RUN = 32  # As in taps.cuh.
_MAX_TEAM = 32
_MAX_WIDE_TEAM = 8  # So many vectors fill a cache line.
_VECTORS_PER_THREAD = 8  # Enough to outweigh locating a tap, and few enough to leave many blocks.


class TapLayout(NamedTuple):
    width: int  # Channels that a thread moves at a time.
    index_type: DType
    blocks: int
    block_taps: int
    structs: tuple[np.void, np.void, np.void]  # Geometry, Chunk and Teams.


@functools.lru_cache(maxsize=1024)
def layout_of_taps(problem: DeformConv, chunk: Chunk, vector: int) -> TapLayout:
    """Moves `vector` channels at a time with 32-bit indices if it can, and else one with 64."""
    wide = vector > 1 and problem.depth % vector == 0 and _largest_index(problem, chunk) < 2**31
    width, index = (vector, INT32) if wide and problem.depth <= MOST_CHANNELS else (1, INT64)
    teams = _teams(problem.depth, width)
    taps = round_up(chunk.length, _RUN) * problem.mask_channels
    span = struct(**{name: index.type(value) for name, value in chunk._asdict().items()})
    return TapLayout(
        width,
        index,
        blocks=ceil_div(taps, int(teams["block_taps"])),
        block_taps=int(teams["block_taps"]),
        structs=(_geometry(problem, index), span, teams),
    )


def carried_floats(problem: DeformConv, length: int) -> int:
    """Room for the gradients of a chunk's taps, if it takes several launches to sum them."""
    taps = round_up(length, _RUN) * problem.mask_channels
    return 3 * taps if problem.depth > MOST_CHANNELS else 0


def _largest_index(problem: DeformConv, chunk: Chunk) -> int:
    """A bound on every `Index` that the kernels compute for a chunk."""
    window = problem.window
    samples = ceil_div(chunk.first + chunk.length, window.output_pixels)
    # A corner outside the image is up to a row and a pixel past the last element.
    images = samples * problem.image_size + (window.input[1] + 1) * problem.depth
    padded = (size + 2 * border for size, border in zip(window.input, window.padding, strict=True))
    largest = max(
        images,
        round_up(chunk.pitch, _RUN) * problem.column_size,
        samples * max(window.output_pixels, problem.mask_channels),
        *padded,
    )
    return largest + _RUN * BLOCK  # Idle threads count on, past the last tap or channel.


@functools.lru_cache(maxsize=256)
def _geometry(problem: DeformConv, index: DType) -> np.void:
    window = problem.window
    divisor_of = short_divisor if index == INT32 else divisor
    return struct(
        vertical=_axis(window, 0, index),
        horizontal=_axis(window, 1, index),
        filter_width=divisor_of(window.filter[1]),
        taps=divisor_of(window.taps),
        output_width=divisor_of(window.output[1]),
        output_pixels=divisor_of(window.output_pixels),
        groups=divisor_of(problem.deformable_groups),
        depth=index.type(problem.depth),
    )


def _axis(window: Window, axis: int, index: DType) -> np.void:
    length = window.input[axis]
    limit = np.float32(length)
    return struct(
        length=index.type(length),
        stride=index.type(window.stride[axis]),
        padding=index.type(window.padding[axis]),
        dilation=index.type(window.dilation[axis]),
        limit=limit if int(limit) >= length else np.nextafter(limit, np.float32(np.inf)),
    )


def _teams(depth: int, width: int) -> np.void:
    vectors = depth // width
    size = min(1 << (vectors - 1).bit_length(), _MAX_TEAM if width == 1 else _MAX_WIDE_TEAM)
    turns = min(size, ceil_div(_VECTORS_PER_THREAD * size, vectors))
    return struct(bits=np.int32(size.bit_length() - 1), block_taps=np.int32(BLOCK // size * turns))
