"""Cuts a resize into the passes and table windows that the kernels of either device run."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from opwire_kernels.algorithms import Target
from opwire_kernels.ops.resize import axes
from opwire_kernels.ops.resize.axes import MAX_TAPS, Axis
from opwire_kernels.tensors import FLOAT32, INT32, INT64, TensorSpec, spec

_UNIT = axes.nearest(1, 1)
_MAX_FUSED_TAPS = 64  # Beyond this many for each target, one axis at a time is cheaper.
_STEEP = 8  # Shrinking by this factor leaves the next pass little to do.
_MAX_WASTE = 16  # A tile may read at most this many times the elements that it needs.
_MAX_TABLE_BYTES = 8 << 20
_WINDOW_STEP = 256  # Windows start at multiples of this, which keeps vectors aligned.

TABLE_ENTRY_WORK = 128
_LINE_WORK = 32  # Finding where a line starts, which is most of the cost of a very short one.

_Tensor = TypeVar("_Tensor")


class Strides(NamedTuple):
    """In elements."""

    outer: int
    row: int
    middle: int


@dataclass(frozen=True)
class Stage:
    """One pass over [outer, rows, middle, columns, inner], which is any layout.

    A line is the [columns, inner] elements that share the first three indices.
    """

    outer: int
    rows: Axis
    middle: int
    columns: Axis
    inner: int

    @property
    def taps(self) -> int:
        return self.rows.segment_taps * self.columns.segment_taps

    @property
    def size(self) -> int:
        """Elements that it writes."""
        return self.outer * self.rows.sums * self.middle * self.columns.sums * self.inner

    @property
    def source_strides(self) -> Strides:
        return self._strides(self.rows.sources, self.columns.sources)

    @property
    def target_strides(self) -> Strides:
        return self._strides(self.rows.sums, self.columns.sums)

    def target_start(self, rows: Window, columns: Window) -> int:
        return rows.start * self.target_strides.row + columns.start * self.inner

    def lines(self, rows: Window) -> int:
        return self.outer * rows.length * self.middle

    def with_inner(self, inner: int) -> Stage:
        return replace(self, inner=inner)

    def _strides(self, height: int, width: int) -> Strides:
        line = width * self.inner
        return Strides(height * self.middle * line, self.middle * line, line)


def split(whole: Stage) -> tuple[Stage, ...]:
    """Stages that do the same in turn, and have few taps for each element that they write."""
    rows, columns = whole.rows, whole.columns
    if rows.taps * columns.taps <= _MAX_FUSED_TAPS:
        return (whole,)

    def along_rows(width: int) -> Iterator[Stage]:
        return _along(rows, whole.outer, whole.middle * width * whole.inner)

    def along_columns(height: int) -> Iterator[Stage]:
        return _along(columns, whole.outer * height * whole.middle, whole.inner)

    # The axis that shrinks most goes first, but whole rows are the quicker to add up.
    rows_shrink_more = rows.targets * columns.sources <= columns.targets * rows.sources
    if rows_shrink_more or rows.targets * _STEEP <= rows.sources:
        return (*along_rows(columns.sources), *along_columns(rows.targets))
    return (*along_columns(rows.sources), *along_rows(columns.targets))


def _along(axis: Axis, outer: int, inner: int) -> Iterator[Stage]:
    if axis.sources != axis.targets:
        yield Stage(outer, _UNIT, 1, axis, inner)
    if axis.segments > 1:
        yield from _along(axes.segment_total(axis), outer, inner)


def work(whole: Stage) -> int:
    """Bounds the multiply-adds of `split`, and of a tiled pass that is not refused."""
    direct = sum(stage.size * stage.taps + _overhead(stage) for stage in split(whole))
    if _is_segmented(whole) or _tiles_are_wasteful(whole):
        return direct
    lines = whole.outer * whole.rows.targets * whole.middle
    down = lines * whole.columns.sources * whole.inner * whole.rows.taps
    return max(direct, down + whole.size * whole.columns.taps + _overhead(whole))


def _overhead(stage: Stage) -> int:
    entries = sum(axis.sums * axis.segment_taps for axis in (stage.rows, stage.columns))
    return TABLE_ENTRY_WORK * entries + _LINE_WORK * stage.outer * stage.rows.sums * stage.middle


def tile_objection(stage: Stage, capacity: int) -> str | None:
    """Why a tiled kernel with room for `capacity` elements of a line cannot serve, or None."""
    if _is_segmented(stage):
        return f"needs at most {MAX_TAPS} taps along each axis"
    if 2 * stage.columns.taps * stage.inner > capacity:
        return "needs fewer channels side by side, or fewer taps along the width"
    if _tiles_are_wasteful(stage):
        return "needs a width that shrinks less"
    return None


def _is_segmented(stage: Stage) -> bool:
    return max(stage.rows.segments, stage.columns.segments) > 1


def _tiles_are_wasteful(stage: Stage) -> bool:
    rows, columns = stage.rows, stage.columns
    planes = rows.sources * columns.sources + rows.targets * columns.targets
    skips_columns = columns.sources > _MAX_WASTE * columns.targets * columns.taps
    return skips_columns or rows.targets * columns.sources > _MAX_WASTE * planes


def tile_columns(stage: Stage, capacity: int) -> int:
    """The most target columns whose sources, and which themselves, fit `capacity` elements."""
    pixels = capacity // stage.inner
    counts = range(1, min(pixels, stage.columns.targets) + 1)
    return bisect.bisect_right(counts, pixels, key=stage.columns.span)


class Window(NamedTuple):
    """A range of an axis's outputs, short enough that their weights fit one table."""

    start: int
    length: int
    taps: int


@dataclass(frozen=True)
class Schedule:
    """Stages, with the tables of a long axis made a window at a time.

    `windows` and `workspace` are for the CPU's tables; cuda/tables.py sizes those of CUDA.
    """

    stages: tuple[Stage, ...]
    budget: int

    def windows(self, axis: Axis) -> Iterator[Window]:
        first, sums = self._first_windows[axis]
        yield first
        for start in range(first.length, sums, first.length):
            yield Window(start, min(first.length, sums - start), first.taps)

    @functools.cached_property
    def workspace(self) -> tuple[TensorSpec, ...]:
        rows = self._table(stage.rows for stage in self.stages)
        columns = self._table(stage.columns for stage in self.stages)
        return (*rows, *columns, *self.partials)

    @functools.cached_property
    def partials(self) -> tuple[TensorSpec, ...]:
        """The results between stages."""
        return tuple(spec(stage.size, FLOAT32) for stage in self.stages[:-1])

    @property
    def table_bytes(self) -> int:
        """What the table of one axis should fit."""
        spare = self.budget - sum(partial.nbytes for partial in self.partials)
        return min(spare // 4, _MAX_TABLE_BYTES)

    def _table(self, users: Iterable[Axis]) -> tuple[TensorSpec, ...]:
        """Each band's first source, its count of taps, and their weights."""
        windows = [next(self.windows(axis)) for axis in users]
        bands = max(window.length for window in windows)
        weights = max(window.length * window.taps for window in windows)
        return spec(bands, INT64), spec(bands, INT32), spec(weights, FLOAT32)

    @functools.cached_property
    def _first_windows(self) -> dict[Axis, tuple[Window, int]]:
        every_axis = (axis for stage in self.stages for axis in (stage.rows, stage.columns))
        return {axis: (_first_window(axis, self.table_bytes), axis.sums) for axis in every_axis}


def divide(workspace: Sequence[_Tensor]) -> tuple[Sequence[_Tensor], ...]:
    """A schedule's workspace as the rows' table, the columns', and the results between stages."""
    return workspace[:3], workspace[3:6], workspace[6:]


def _first_window(axis: Axis, table_bytes: int) -> Window:
    band_bytes = INT64.itemsize + INT32.itemsize + axis.segment_taps * FLOAT32.itemsize
    length = max(table_bytes // band_bytes // _WINDOW_STEP, 1) * _WINDOW_STEP
    return Window(0, min(length, axis.sums), axis.segment_taps)


@functools.lru_cache(maxsize=256)
def fused(whole: Stage, target: Target) -> Schedule:
    return Schedule((whole,), target.workspace_budget)


@functools.lru_cache(maxsize=256)
def staged(whole: Stage, target: Target) -> Schedule:
    return Schedule(split(whole), target.workspace_budget)
