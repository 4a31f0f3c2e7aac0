"""Describes a change of layout as matrix transposes. A cell is the bytes that move together."""

import math
from typing import NamedTuple

from opwire_kernels.layouts import Layout
from opwire_kernels.tensors import TensorSpec, ceil_div

BATCH_AXES = 3
_TILE_BYTES = 16 << 10
_TILE_STEP = 16  # A tile's side is a whole number of vectors, or the whole matrix's side.


class Axis(NamedTuple):
    """Strides count cells."""

    length: int
    source_stride: int
    target_stride: int


class Transposition(NamedTuple):
    batch: tuple[Axis, ...]  # BATCH_AXES of them, the target's innermost first.
    rows: Axis  # Dense in the target.
    columns: Axis  # Dense in the source.
    cell_bytes: int

    @property
    def tile(self) -> tuple[int, int]:
        """Rows and columns that fit a fast memory: near square, unless the matrix is thin."""
        cells = max(1, _TILE_BYTES // self.cell_bytes)
        side = 1 << (cells.bit_length() - 1) // 2
        columns = _fit(self.columns.length, cells // min(self.rows.length, side))
        return _fit(self.rows.length, cells // columns), columns

    @property
    def tile_counts(self) -> tuple[int, int]:
        """Tiles down and across one matrix."""
        rows, columns = self.tile
        return ceil_div(self.rows.length, rows), ceil_div(self.columns.length, columns)

    @property
    def tiles(self) -> int:
        return math.prod(self.tile_counts) * math.prod(axis.length for axis in self.batch)


def find_transposition(x: TensorSpec, source: Layout, target: Layout) -> Transposition | None:
    """None if nothing moves. An innermost axis that both layouts share becomes the cell."""
    *axes, last = _merged_axes(x, source, target)
    if not axes:
        return None
    cell = last.length if last.source_stride == 1 else 1
    if cell == 1:
        axes.append(last)
    *others, rows = (Axis(length, read // cell, write // cell) for length, read, write in axes)
    columns = next(axis for axis in others if axis.source_stride == 1)
    batch = [axis for axis in reversed(others) if axis is not columns]
    batch += [Axis(1, 0, 0)] * (BATCH_AXES - len(batch))
    return Transposition(tuple(batch), rows, columns, cell * x.dtype.itemsize)


def _merged_axes(x: TensorSpec, source: Layout, target: Layout) -> list[Axis]:
    """The fewest axes that both layouts can be described by, in the target's order."""
    batch, channels, height, width = source.dimensions(x.shape)
    small, large = sorted((source.pack, target.pack))
    # Split the channel axis in three, so that either layout's pack is made of whole axes.
    digits = {"high": channels // large, "middle": large // small, "low": small}
    lengths = {"N": batch, "H": height, "W": width, **digits}
    reads, writes = (_strides(layout, lengths) for layout in (source, target))
    merged = [Axis(1, 0, 0)]
    for name in reversed(writes):
        axis, outer = Axis(lengths[name], reads[name], writes[name]), merged[-1]
        if outer.length == 1 or outer.source_stride == axis.length * axis.source_stride:
            merged[-1] = axis._replace(length=outer.length * axis.length)
        elif axis.length > 1:
            merged.append(axis)
    return merged


def _strides(layout: Layout, lengths: dict[str, int]) -> dict[str, int]:
    """Innermost first."""
    if layout.pack == lengths["low"]:
        channel, pack = ["high", "middle"], ["low"]
    else:
        channel, pack = ["high"], ["middle", "low"]
    names = []
    for axis in layout.axes[:4]:
        names += channel if axis.startswith("C") else [axis]
    strides, stride = {}, 1
    for name in reversed(names + pack):
        strides[name] = stride
        stride *= lengths[name]
    return strides


def _fit(length: int, room: int) -> int:
    if length <= room or room < _TILE_STEP:
        return min(length, room)
    return room - room % _TILE_STEP
