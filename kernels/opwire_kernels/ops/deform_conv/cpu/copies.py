"""numba kernels that rearrange tensors, to float32 or from it."""

import numpy as np

from opwire_kernels.devices.cpu.device import Steps
from opwire_kernels.devices.cpu.floats import narrow, widen
from opwire_kernels.devices.cpu.jit import kernel
from opwire_kernels.ops.deform_conv.columns import spans
from opwire_kernels.tensors import Array, ceil_div

STEP_ELEMENTS = 1 << 19  # Moved or added between two chances to pause.

_BLOCK_ROWS = 16
_BLOCK_COLUMNS = 256


def transpose_blocks(count: int, rows: int, columns: int) -> int:
    return count * ceil_div(rows, _BLOCK_ROWS) * ceil_div(columns, _BLOCK_COLUMNS)


def transpose_in_steps(source: Array, target: Array, rows: int, columns: int) -> Steps:
    """One float32 matrix."""
    block = min(rows, _BLOCK_ROWS) * min(columns, _BLOCK_COLUMNS)
    for first, count in spans(transpose_blocks(1, rows, columns), STEP_ELEMENTS // block):
        transpose(first, first + count, source, target, rows, columns)
        yield


@kernel
def transpose(start: int, stop: int, source: Array, target: Array, rows: int, columns: int) -> None:
    """Transposes [count, rows, columns] to [count, columns, rows]: blocks start..stop-1 of it."""
    down = -(-rows // _BLOCK_ROWS)
    across = -(-columns // _BLOCK_COLUMNS)
    for block in range(start, stop):
        base = block // (down * across) * rows * columns
        top = block % down * _BLOCK_ROWS
        left = block // down % across * _BLOCK_COLUMNS
        for column in range(left, min(left + _BLOCK_COLUMNS, columns)):
            for row in range(top, min(top + _BLOCK_ROWS, rows)):
                value = widen(source[np.uint64(base + row * columns + column)])
                target[np.uint64(base + column * rows + row)] = narrow(value, target)


def copy_positions(
    whole: Array, packed: Array, channels: int, pixels: int, first: int, length: int, *, pack: bool
) -> Steps:
    """Packs `length` positions of [N, channels, pixels] as [channels, length], or unpacks them."""
    for top, count in spans(channels, ceil_div(STEP_ELEMENTS, length)):
        ends = whole[top * pixels :], packed[top * length :]
        source, target = ends if pack else ends[::-1]
        _copy_positions(source, target, channels, pixels, first, length, count, pack)
        yield


@kernel
def _copy_positions(
    source: Array,
    target: Array,
    channels: int,
    pixels: int,
    first: int,
    length: int,
    count: int,
    pack: bool,
) -> None:
    """Does `copy_positions` for the first `count` channels."""
    done = 0
    while done < length:
        sample, pixel = (first + done) // pixels, (first + done) % pixels
        run = min(length - done, pixels - pixel)
        for channel in range(count):
            whole, packed = (sample * channels + channel) * pixels + pixel, channel * length + done
            read, write = np.uint64(whole if pack else packed), np.uint64(packed if pack else whole)
            for i in range(np.uint64(run)):
                target[write + i] = narrow(widen(source[read + i]), target)
        done += run
