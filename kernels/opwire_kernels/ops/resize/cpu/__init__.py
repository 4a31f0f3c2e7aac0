"""Resizing on the CPU."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opwire_kernels.algorithms import Target
from opwire_kernels.devices.cpu.device import CpuRun, Task
from opwire_kernels.devices.cpu.simd import LANES
from opwire_kernels.ops.resize import algorithms, stages
from opwire_kernels.ops.resize.cpu import kernels
from opwire_kernels.ops.resize.cpu.kernels import PICK_RUN, Geometry
from opwire_kernels.ops.resize.cpu.tables import Table, table_of
from opwire_kernels.ops.resize.spec import DTYPES, Resize
from opwire_kernels.ops.resize.stages import Schedule, Stage, Window
from opwire_kernels.tensors import FLOAT32, Array, TensorSpec, ceil_div, round_up, spec

_TILE_CAPACITY = 2048
_SPARSE_TILE_LINES = 8 * LANES

# Other calls cannot run during an item, so these keep it to a millisecond or two, even if every
# pixel misses the cache or every multiply-add meets a denormal (150 cycles).
_MOST_PICKED_PIXELS = 1 << 13
_MOST_ITEM_WORK = 1 << 18  # Multiply-adds, done LANES at a time.


def _scratch(problem: Resize, target: Target) -> tuple[TensorSpec, ...]:
    """Two tiles for each thread."""
    stage = problem.whole
    longest_line = max(stage.columns.sources, stage.columns.targets) * stage.inner
    # An odd number of cache lines keeps a tile's lines out of each other's cache sets.
    pitch = round_up(min(longest_line, _TILE_CAPACITY), 32) + 16
    return (spec((target.threads, 2 * LANES * pitch), FLOAT32),)


def _pick(cpu: CpuRun, problem: Resize, x: Array, y: Array, *tables: Array) -> None:
    stage = problem.whole.with_inner(problem.whole.inner * x.itemsize)
    pixels = min(max(PICK_RUN // stage.inner, 1), _MOST_PICKED_PIXELS)
    parts = ceil_div(stage.inner, PICK_RUN)
    schedule = stages.fused(problem.whole, cpu.target)
    for rows, columns, geometry in _tabulated(cpu, schedule, stage, tables):
        arguments = _bytes(x), _bytes(y), rows.firsts, columns.firsts, geometry, pixels, parts
        items = geometry.lines * ceil_div(geometry.columns, pixels) * parts
        work = geometry.lines * geometry.columns * stage.inner
        cpu.parallel(_task(kernels.pick, arguments), items, work)


def _tiled(
    cpu: CpuRun, problem: Resize, source: Array, result: Array, scratch: Array, *tables: Array
) -> None:
    stage = problem.whole
    height, width, tile_work = _tile(stage)
    tensors = _bytes(source), _bytes(result), DTYPES.index(source.dtype)
    for window in _tabulated(cpu, stages.fused(stage, cpu.target), stage, tables):
        _, _, geometry = window
        tiles = ceil_div(geometry.lines, height) * ceil_div(geometry.columns, width)
        task = _task(kernels.tiled, (*tensors, *window, height, width), scratch)
        cpu.parallel(task, tiles, tiles * tile_work)


@functools.lru_cache(maxsize=1024)
def _tile(stage: Stage) -> tuple[int, int, int]:
    """A tile's lines, columns and work."""
    rows, columns = stage.rows, stage.columns
    # Where some rows have no taps, it takes more lines to fill the lanes.
    height = _SPARSE_TILE_LINES if rows.targets > rows.sources * rows.taps else LANES
    affordable = _MOST_ITEM_WORK // (height * rows.taps)
    width = max(stages.tile_columns(stage, min(affordable, _TILE_CAPACITY)), 1)
    line_work = (columns.span(width) * rows.taps + width * columns.taps) * stage.inner
    return height, width, height * line_work


def _direct(
    cpu: CpuRun, problem: Resize, source: Array, result: Array, scratch: Array, *workspace: Array
) -> None:
    schedule = stages.staged(problem.whole, cpu.target)
    _, _, partials = stages.divide(workspace)
    for stage, target in zip(schedule.stages, (*partials, result), strict=True):
        # With few channels it works an element at a time, and each costs as much as a vector.
        element_work = stage.taps * (1 if stage.inner >= LANES else LANES)
        sums = scratch[:, : min(_MOST_ITEM_WORK // element_work, _TILE_CAPACITY)]
        dtypes = DTYPES.index(source.dtype), DTYPES.index(target.dtype)
        tensors = _bytes(source), _bytes(target), *dtypes
        for window in _tabulated(cpu, schedule, stage, workspace):
            _, _, geometry = window
            length = geometry.columns * stage.inner
            items = geometry.lines * ceil_div(length, sums.shape[1])
            task = _task(kernels.direct, (*tensors, *window), sums)
            cpu.parallel(task, items, geometry.lines * length * element_work)
        source = target


def _task(
    kernel: Callable[..., None], arguments: Sequence[object], scratch: Array | None = None
) -> Task:
    if scratch is None:
        return lambda worker, start, stop: kernel(start, stop, *arguments)
    return lambda worker, start, stop: kernel(start, stop, scratch[worker], *arguments)


def _tabulated(
    cpu: CpuRun, schedule: Schedule, stage: Stage, tables: Sequence[Array]
) -> Iterator[tuple[Table, Table, Geometry]]:
    """The tables of each pair of windows in turn."""
    row_space, column_space, _ = stages.divide(tables)
    for rows in schedule.windows(stage.rows):
        row_table = table_of(cpu, stage.rows, rows, row_space)
        for columns in schedule.windows(stage.columns):
            column_table = table_of(cpu, stage.columns, columns, column_space)
            yield row_table, column_table, _geometry(stage, rows, columns)


@functools.lru_cache(maxsize=1024)
def _geometry(stage: Stage, rows: Window, columns: Window) -> Geometry:
    return Geometry(
        lines=stage.lines(rows),
        middle=stage.middle,
        rows=rows.length,
        row_taps=rows.taps,
        columns=columns.length,
        column_taps=columns.taps,
        inner=stage.inner,
        source=stage.source_strides,
        target=stage.target_strides,
        target_start=stage.target_start(rows, columns),
    )


def _bytes(tensor: Array) -> Array:
    return tensor.reshape(-1).view(np.uint8)


ALGORITHMS = algorithms.listing(
    pick=_pick, tiled=_tiled, direct=_direct, tile_capacity=_TILE_CAPACITY, scratch=_scratch
)
