"""numba kernels that rearrange tensors, to float32 or from it."""

import numpy as np

from opwire_kernels.devices.floats import narrow, widen
from opwire_kernels.devices.jit import kernel
from opwire_kernels.tensors import Array, ceil_div

_BLOCK_ROWS = 16
_BLOCK_COLUMNS = 256


def transpose_blocks(count: int, rows: int, columns: int) -> int:
    return count * ceil_div(rows, _BLOCK_ROWS) * ceil_div(columns, _BLOCK_COLUMNS)


@kernel
def transpose(start: int, stop: int, source: Array, target: Array, rows: int, columns: int) -> None:
    """Blocks start..stop-1 of the way from [count, rows, columns] to [count, columns, rows]."""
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


@kernel
def copy_positions(
    source: Array, target: Array, channels: int, pixels: int, first: int, length: int, pack: bool
) -> None:
    """Packs `length` positions of [N, channels, pixels] as [channels, length], or unpacks them."""
    done = 0
    while done < length:
        sample, pixel = (first + done) // pixels, (first + done) % pixels
        run = min(length - done, pixels - pixel)
        for channel in range(channels):
            whole, packed = (sample * channels + channel) * pixels + pixel, channel * length + done
            read, write = np.uint64(whole if pack else packed), np.uint64(packed if pack else whole)
            for i in range(np.uint64(run)):
                target[write + i] = narrow(widen(source[read + i]), target)
        done += run
