"""The CPU kernels of relayout."""

from typing import TypeAlias

import numpy as np

from opwire_kernels.devices.cpu.jit import helper, kernel
from opwire_kernels.devices.cpu.simd import copy_run
from opwire_kernels.tensors import Array

# For rows or columns: their count, their stride in x (rows) or y (columns), and how many per tile.
_Side: TypeAlias = tuple[int, int, int]


@helper
def _locate(number: int, batch: Array, rows: _Side, columns: _Side) -> tuple[int, int, int, int]:
    """A tile's first cell in x and in y, its height and its width."""
    row_count, x_stride, tile_rows = rows
    column_count, y_stride, tile_columns = columns
    number, down = divmod(number, -(-row_count // tile_rows))
    number, across = divmod(number, -(-column_count // tile_columns))
    top, left = down * tile_rows, across * tile_columns
    source, target = top * x_stride + left, left * y_stride + top
    for axis in range(len(batch)):
        number, index = divmod(number, batch[axis, 0])
        source += index * batch[axis, 1]
        target += index * batch[axis, 2]
    return source, target, min(tile_rows, row_count - top), min(tile_columns, column_count - left)


@helper
def _write_columns(tile: Array, height: int, width: int, y: Array, start: int, stride: int) -> None:
    for column in range(width):
        for row in range(height):
            y[np.uint64(start + column * stride + row)] = tile[np.uint64(row * width + column)]


@kernel
def transpose_tiles(
    start: int, stop: int, x: Array, y: Array, batch: Array, rows: _Side, columns: _Side
) -> None:
    """For cells of one element."""
    x_stride, y_stride = rows[1], columns[1]
    # Copy each tile first: in x, rows a power of two apart would evict each other from the cache.
    tile = np.empty(rows[2] * columns[2], x.dtype)
    for number in range(start, stop):
        source, target, height, width = _locate(number, batch, rows, columns)
        runs, run = (1, height * width) if width == x_stride else (height, width)
        for row in range(runs):
            copy_run(tile, row * run, x, source + row * x_stride, run)
        # A constant side lets the compiler use shuffles. 3 (RGB) and 4 (packs) are common.
        if height == y_stride == 3:
            _write_columns(tile, 3, width, y, target, 3)
        elif height == y_stride == 4:
            _write_columns(tile, 4, width, y, target, 4)
        elif width == 3:
            _write_columns(tile, height, 3, y, target, y_stride)
        elif width == 4:
            _write_columns(tile, height, 4, y, target, y_stride)
        else:
            _write_columns(tile, height, width, y, target, y_stride)


@kernel
def move_cells(
    start: int,
    stop: int,
    x: Array,
    y: Array,
    batch: Array,
    rows: _Side,
    columns: _Side,
    depth: int,
    parts: int,
) -> None:
    """For cells of `depth` bytes. An item is one of the `parts` of each cell of a tile."""
    x_stride, y_stride = rows[1], columns[1]
    part_size = -(-depth // parts)
    for item in range(start, stop):
        number, part = divmod(item, parts)
        skipped = part * part_size
        size = min(part_size, depth - skipped)
        source, target, height, width = _locate(number, batch, rows, columns)
        for column in range(width):
            for row in range(height):
                in_x, in_y = source + row * x_stride + column, target + column * y_stride + row
                copy_run(y, in_y * depth + skipped, x, in_x * depth + skipped, size)
