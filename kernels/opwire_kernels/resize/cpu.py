"""Resizing on the CPU."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opwire_kernels.algorithms import Target
from opwire_kernels.devices.cpu import CpuRun
from opwire_kernels.resize import algorithms, cpu_kernels, stages
from opwire_kernels.resize.cpu_kernels import Geometry
from opwire_kernels.resize.cpu_tables import Table, table_of
from opwire_kernels.resize.simd import LANES
from opwire_kernels.resize.spec import DTYPES, Resize
from opwire_kernels.resize.stages import Schedule, Stage, Window
from opwire_kernels.tensors import FLOAT32, Array, TensorSpec, ceil_div, round_up, spec

_TILE_CAPACITY = 2048
_PICK_RUN = 1 << 14
_WIDEST_WORD = 8


def _scratch(problem: Resize, target: Target) -> tuple[TensorSpec, ...]:
    """Two tiles for each thread."""
    stage = problem.whole
    longest_line = max(stage.columns.sources, stage.columns.targets) * stage.inner
    # An odd number of cache lines keeps a tile's lines out of each other's cache sets.
    pitch = round_up(min(longest_line, _TILE_CAPACITY), 32) + 16
    return (spec((target.threads, 2 * LANES * pitch), FLOAT32),)


def _pick(cpu: CpuRun, problem: Resize, x: Array, y: Array, *tables: Array) -> None:
    pixel_bytes = problem.whole.inner * x.itemsize
    word_bytes = math.gcd(pixel_bytes, _WIDEST_WORD)
    stage = problem.whole.with_inner(pixel_bytes // word_bytes)
    words = [tensor.reshape(-1).view(f"u{word_bytes}") for tensor in (x, y)]
    pixels, parts = max(_PICK_RUN // stage.inner, 1), ceil_div(stage.inner, _PICK_RUN)
    schedule = stages.fused(problem.whole, cpu.target)
    for rows, columns, geometry in _tabulated(cpu, schedule, stage, tables):
        arguments = *words, rows.firsts, columns.firsts, geometry, _PICK_RUN
        items = geometry.lines * ceil_div(geometry.columns, pixels) * parts
        _spread(
            cpu, cpu_kernels.pick, items, geometry.lines * geometry.columns * stage.inner, arguments
        )


def _tiled(
    cpu: CpuRun, problem: Resize, source: Array, result: Array, scratch: Array, *tables: Array
) -> None:
    stage = problem.whole
    width = stages.tile_columns(stage, _TILE_CAPACITY)
    tensors = _bytes(source), _bytes(result), DTYPES.index(source.dtype)
    tile_work = stage.columns.span(width) * stage.rows.taps + width * stage.columns.taps
    for rows, columns, geometry in _tabulated(cpu, stages.fused(stage, cpu.target), stage, tables):
        tiles = ceil_div(geometry.lines, LANES) * ceil_div(geometry.columns, width)
        arguments = *tensors, rows, columns, geometry, width
        _spread(
            cpu,
            cpu_kernels.tiled,
            tiles,
            tiles * tile_work * LANES * stage.inner,
            arguments,
            scratch,
        )


def _direct(
    cpu: CpuRun, problem: Resize, source: Array, result: Array, scratch: Array, *workspace: Array
) -> None:
    schedule = stages.staged(problem.whole, cpu.target)
    tables, partials = workspace[: stages.TABLE_TENSORS], workspace[stages.TABLE_TENSORS :]
    sums = scratch[:, :_TILE_CAPACITY]
    for stage, target in zip(schedule.stages, (*partials, result), strict=True):
        tensors = (
            _bytes(source),
            DTYPES.index(source.dtype),
            _bytes(target),
            DTYPES.index(target.dtype),
        )
        for rows, columns, geometry in _tabulated(cpu, schedule, stage, tables):
            length = geometry.columns * stage.inner
            items = geometry.lines * ceil_div(length, sums.shape[1])
            arguments = *tensors, rows, columns, geometry
            _spread(
                cpu,
                cpu_kernels.direct,
                items,
                geometry.lines * length * stage.taps,
                arguments,
                sums,
            )
        source = target


def _spread(
    cpu: CpuRun,
    kernel: Callable[..., None],
    items: int,
    work: int,
    arguments: Sequence[object],
    scratch: Array | None = None,
) -> None:
    def task(worker: int, start: int, stop: int) -> None:
        own = () if scratch is None else (scratch[worker],)
        kernel(start, stop, *own, *arguments)

    cpu.parallel(task, items, work)


def _tabulated(
    cpu: CpuRun, schedule: Schedule, stage: Stage, tables: Sequence[Array]
) -> Iterator[tuple[Table, Table, Geometry]]:
    """The tables of each pair of windows in turn."""
    for rows in schedule.windows(stage.rows):
        row_table = table_of(cpu, stage.rows, rows, Table(*tables[:3]))
        for columns in schedule.windows(stage.columns):
            column_table = table_of(cpu, stage.columns, columns, Table(*tables[3:]))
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
