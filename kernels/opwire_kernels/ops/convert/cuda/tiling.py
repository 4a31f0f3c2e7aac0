"""How the CUDA kernel cuts a transposition into tiles, and lays one out in shared memory.

One side of the transposition stores a matrix as lines of cells, like the pixels of an NHWC image.
The other has a plane for each cell of a line, like the channels of NCHW. Either may be the source.

Threads move vectors: 16 bytes where the shape keeps them aligned, or else single cells. A vector of
a plane has one cell in each of several lines, which make a group. A vector of the lines may run on
into the next line, so lines can have any width if they are dense and a tile holds them whole.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from opwire_kernels.devices.cuda.gpu import BLOCK, VECTOR_BYTES
from opwire_kernels.ops.convert.transposition import Axis, Transposition
from opwire_kernels.tensors import ceil_div, round_up

_THREAD_BYTES = 4 * VECTOR_BYTES
_MAX_THREAD_VECTORS = 16
_WARP = 32
_SECTOR_BYTES = 32
_BANK_BYTES = 4
_WIDE = 64  # A tile this wide has few enough groups for gaps of a whole vector between them.


class Step(NamedTuple):
    """An axis, with its strides in bytes."""

    length: int
    in_lines: int
    in_planes: int

    def in_parts_of(self, size: int) -> Step:
        return Step(ceil_div(self.length, size), self.in_lines * size, self.in_planes * size)


class Stride(NamedTuple):
    """From each of a thread's vectors to its next: in groups or planes, and in bytes."""

    distance: int
    in_shared: int
    in_tensor: int


class Matrices(NamedTuple):
    """A transposition, with one of its sides taken as the lines."""

    to_planes: bool  # The lines are the source.
    cell_bytes: int
    lines: Step
    planes: Step
    batch: tuple[Step, ...]

    @staticmethod
    def of(transposition: Transposition, *, to_planes: bool) -> Matrices:
        size = transposition.cell_bytes

        def step(axis: Axis) -> Step:
            strides = axis.source_stride * size, axis.target_stride * size
            return Step(axis.length, *(strides if to_planes else reversed(strides)))

        rows, columns = step(transposition.rows), step(transposition.columns)
        lines, planes = (rows, columns) if to_planes else (columns, rows)
        return Matrices(to_planes, size, lines, planes, tuple(map(step, transposition.batch)))


@dataclass(frozen=True)
class Tiling:
    matrices: Matrices
    vector_cells: int

    @staticmethod
    def of(transposition: Transposition) -> Tiling:
        """The cells must be of 1, 2, 4, 8 or 16 bytes. Short lines and long planes are best."""
        choices = [Matrices.of(transposition, to_planes=choice) for choice in (True, False)]
        choices.sort(key=lambda matrices: matrices.planes.length)
        for matrices in choices:
            tiling = Tiling(matrices, VECTOR_BYTES // matrices.cell_bytes)
            if tiling._is_aligned:
                return tiling
        return Tiling(choices[0], 1)

    @property
    def vector_bytes(self) -> int:
        return self.vector_cells * self.matrices.cell_bytes

    @property
    def all_groups(self) -> int:
        return self.matrices.lines.length // self.vector_cells

    @cached_property
    def width(self) -> int:
        """The planes of a tile. Tiles are near equal, since a narrow last one has idle threads."""
        planes, room = (
            self.matrices.planes.length,
            BLOCK * self._thread_vectors // self._warp_groups,
        )
        if planes <= room:
            return planes
        share = ceil_div(planes, ceil_div(planes, room))
        return round_up(share, _SECTOR_BYTES // self.matrices.cell_bytes)

    @cached_property
    def groups_at_once(self) -> int:
        """The groups of a plane that neighbouring threads take."""
        if self._is_thin:
            least = self._warp_groups
            needed = round_up(ceil_div(self.all_groups, self._thread_vectors), least)
            return min(BLOCK // self.width // least * least, needed, self.all_groups)
        fitting = BLOCK * self._thread_vectors // self.width
        power_of_two = 1 << (fitting.bit_length() - 1)  # So that it divides the threads.
        return min(power_of_two, BLOCK, self.all_groups)

    @cached_property
    def groups(self) -> int:
        """In a tile. Threads go down the few planes of a thin one, and across in any other."""
        turns = self._thread_vectors if self._is_thin else 1
        return min(self.groups_at_once * turns, self.all_groups)

    @cached_property
    def threads(self) -> int:
        """Enough that neither side gives a thread more than its share of vectors."""
        for_lines = ceil_div(self.groups, self._thread_vectors) * self.width
        goes_down = self.groups_at_once < self.groups
        planes_at_once = self.width if goes_down else ceil_div(self.width, self._thread_vectors)
        return round_up(max(for_lines, self.groups_at_once * planes_at_once), _WARP)

    @cached_property
    def pitch(self) -> int:
        """A group's bytes in shared memory. An odd number of units spreads them over the banks."""
        unit = self.vector_bytes if self.width >= _WIDE else self.matrices.cell_bytes
        unit = max(unit, _BANK_BYTES)
        return (ceil_div(self.width * self.vector_bytes, unit) | 1) * unit

    @property
    def through_lines(self) -> Stride:
        groups = self.threads // self.width
        lines = groups * self.vector_cells
        return Stride(groups, groups * self.pitch, lines * self.matrices.lines.in_lines)

    @property
    def through_planes(self) -> Stride:
        groups = self.groups_at_once
        if groups < self.groups:
            return Stride(groups, groups * self.pitch, groups * self.vector_bytes)
        planes = self.threads // groups
        in_tensor = planes * self.matrices.planes.in_planes
        return Stride(planes, planes * self.matrices.cell_bytes, in_tensor)

    @property
    def down(self) -> Step:
        """From one tile to the next."""
        return self.matrices.lines.in_parts_of(self.groups * self.vector_cells)

    @property
    def across(self) -> Step:
        return self.matrices.planes.in_parts_of(self.width)

    @property
    def tiles(self) -> int:
        return math.prod(step.length for step in (self.down, self.across, *self.matrices.batch))

    @property
    def _is_aligned(self) -> bool:
        _, cell_bytes, lines, planes, _ = self.matrices
        are_dense_and_whole = lines.in_lines == self.width * cell_bytes
        lines_are_aligned = are_dense_and_whole or planes.length % self.vector_cells == 0
        return lines_are_aligned and lines.length % self.vector_cells == 0

    @property
    def _thread_vectors(self) -> int:
        return min(_THREAD_BYTES // self.vector_bytes, _MAX_THREAD_VECTORS)

    @property
    def _warp_groups(self) -> int:
        """The fewest for dense accesses to a plane: 128 bytes of vectors, or a warp's cells."""
        return 8 if self.vector_cells > 1 else _WARP

    @property
    def _is_thin(self) -> bool:
        """Whether a block has the threads to take dense parts of all the tile's planes at once."""
        return self.width * self._warp_groups <= BLOCK
