"""The CPU kernel of relayout. Arrays hold words, and a cell is `depth` of them."""

import numpy as np

from opwire_kernels.devices.jit import helper, kernel
from opwire_kernels.padding.copying import copy_run
from opwire_kernels.tensors import Array

_SHORT = 8


@helper
def _by_columns(tile: Array, height: int, width: int, y: Array, start: int, stride: int) -> None:
    for column in range(width):
        for row in range(height):
            y[np.uint64(start + column * stride + row)] = tile[np.uint64(row * width + column)]


@helper
def _by_rows(tile: Array, height: int, width: int, y: Array, start: int, stride: int) -> None:
    for row in range(height):
        for column in range(width):
            y[np.uint64(start + column * stride + row)] = tile[np.uint64(row * width + column)]


@helper
def _write_transposed(
    tile: Array, height: int, width: int, y: Array, start: int, stride: int
) -> None:
    """A side that is a constant lets the compiler use shuffles: so for RGB, and packs of four."""
    if height == stride == 3:
        _by_columns(tile, 3, width, y, start, 3)
    elif height == stride == 4:
        _by_columns(tile, 4, width, y, start, 4)
    elif width == 3:
        _by_rows(tile, height, 3, y, start, stride)
    elif width == 4:
        _by_rows(tile, height, 4, y, start, stride)
    elif height <= _SHORT:
        _by_rows(tile, height, width, y, start, stride)
    else:
        _by_columns(tile, height, width, y, start, stride)


@kernel
def transpose_tiles(
    start: int,
    stop: int,
    x: Array,
    y: Array,
    tile: Array,
    batch: Array,
    rows: tuple[int, int, int],
    columns: tuple[int, int, int],
    depth: int,
) -> None:
    """`rows` and `columns` are (length, stride where not dense, length in a tile)."""
    row_count, x_stride, tile_rows = rows
    column_count, y_stride, tile_columns = columns
    for number in range(start, stop):
        number, top = divmod(number, -(-row_count // tile_rows))
        number, left = divmod(number, -(-column_count // tile_columns))
        top, left = top * tile_rows, left * tile_columns
        height, width = min(tile_rows, row_count - top), min(tile_columns, column_count - left)
        source, target = top * x_stride + left, left * y_stride + top
        for axis in range(len(batch)):
            number, index = divmod(number, batch[axis, 0])
            source += index * batch[axis, 1]
            target += index * batch[axis, 2]
        if depth > 1:
            for column in range(width):
                for row in range(height):
                    cell = source + row * x_stride + column
                    copy_run(y, (target + column * y_stride + row) * depth, x, cell * depth, depth)
            continue
        # Rows that lie a power of two apart would evict each other from the cache.
        runs, run = (1, height * width) if width == x_stride else (height, width)
        for row in range(runs):
            copy_run(tile, row * run, x, source + row * x_stride, run)
        _write_transposed(tile, height, width, y, target, y_stride)
