"""Launches the resize kernels."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opwire_kernels.devices.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor, vector_width
from opwire_kernels.devices.kernel import Kernel, Module, divisor, instance, struct
from opwire_kernels.resize import algorithms, stages
from opwire_kernels.resize.axes import Axis
from opwire_kernels.resize.spec import DTYPES, Resize
from opwire_kernels.resize.stages import Schedule, Stage, Window
from opwire_kernels.tensors import FLOAT32, ceil_div, round_up

_WARP = 32
_TILE_TARGETS = 8192
# resize.cu has the same four numbers.
_PICK_ROWS = 4
_MAX_TILE_LINES = 128
_LINE_GROUP = 8
_SHELF = 768
_TILE_CAPACITY = _SHELF - 2 * VECTOR_BYTES  # Either end of a line may grow to a whole vector.

_WORDS = {1: "u8", 2: "u16", 4: "u32", 8: "u64", 16: "uint4"}
_CONVERSIONS = [
    pair for dtype in DTYPES for pair in ((dtype, dtype), (dtype, FLOAT32), (FLOAT32, dtype))
]
_MODULE = Module(
    "resize/resize.cu",
    [
        "tabulate",
        *(instance("pick", word, 1) for word in _WORDS.values()),
        *(instance("direct", *pair, 1) for pair in _CONVERSIONS),
        *(instance("tiled", dtype, 1) for dtype in DTYPES),
    ],
    wide=[
        *(instance("pick", word, VECTOR_BYTES // size) for size, word in _WORDS.items()),
        *(instance("direct", *pair, vector_width(pair[0])) for pair in _CONVERSIONS),
        *(instance("tiled", dtype, vector_width(dtype)) for dtype in DTYPES),
    ],
)


def _pick(gpu: GpuRun, problem: Resize, x: GpuTensor, y: GpuTensor, *tables: GpuTensor) -> None:
    pixel_bytes = problem.whole.inner * x.dtype.itemsize
    word_bytes = math.gcd(pixel_bytes, VECTOR_BYTES)
    stage = problem.whole.with_inner(pixel_bytes // word_bytes)
    word = np.dtype(f"V{word_bytes}" if word_bytes == VECTOR_BYTES else f"u{word_bytes}")
    (row_firsts, *_), (column_firsts, *_), _ = stages.divide(tables)
    schedule = stages.fused(problem.whole, gpu.target)
    for rows, columns in _tabulated(gpu, schedule, stage, tables):
        width = vector_width(word, stage.target_strides.middle)
        per_line = columns.length * stage.inner // width
        row_groups = ceil_div(rows.length, _PICK_ROWS)
        threads = stage.outer * row_groups * stage.middle * per_line
        gpu.launch_over(
            _MODULE.kernel("pick", _WORDS[word_bytes], width),
            threads,
            *(x.view(word), y.view(word), row_firsts, column_firsts),
            *(_geometry(stage, rows, columns), divisor(per_line), divisor(row_groups), threads),
        )


def _direct(
    gpu: GpuRun, problem: Resize, source: GpuTensor, result: GpuTensor, *workspace: GpuTensor
) -> None:
    schedule = stages.staged(problem.whole, gpu.target)
    row_table, column_table, partials = stages.divide(workspace)
    tables = *row_table, *column_table
    for stage, target in zip(schedule.stages, (*partials, result), strict=True):
        width = vector_width(source.dtype, stage.inner)
        kernel = _MODULE.kernel("direct", source.dtype, target.dtype, width)
        for rows, columns in _tabulated(gpu, schedule, stage, tables):
            per_line = columns.length * stage.inner // width
            blocks = ceil_div(stage.lines(rows) * per_line, BLOCK)
            arguments = source, target, *tables, _geometry(stage, rows, columns), divisor(per_line)
            _launch_in_slices(gpu, kernel, blocks, BLOCK * width * stage.taps, arguments)
        source = target


def _tiled(
    gpu: GpuRun, problem: Resize, source: GpuTensor, result: GpuTensor, *tables: GpuTensor
) -> None:
    stage = problem.whole
    width = vector_width(source.dtype, stage.columns.sources * stage.inner)
    kernel = _MODULE.kernel("tiled", source.dtype, width)
    for rows, columns in _tabulated(gpu, stages.fused(stage, gpu.target), stage, tables):
        tile = _tile(stage, columns, width)
        lines = int(tile["lines"])
        blocks = ceil_div(stage.lines(rows), lines) * int(tile["across"]["value"])
        work = _LINE_GROUP * _SHELF * rows.taps + _TILE_TARGETS * columns.taps
        arguments = source, result, *tables, _geometry(stage, rows, columns), tile
        _launch_in_slices(gpu, kernel, blocks, work, arguments)


def _launch_in_slices(
    gpu: GpuRun, kernel: Kernel, blocks: int, block_work: int, arguments: Sequence[Any]
) -> None:
    step = ceil_div(gpu.SLICE_WORK, block_work)
    for first in range(0, blocks, step):
        count = min(step, blocks - first)
        gpu.launch(kernel, count, BLOCK, *arguments, first)
        gpu.account(count * block_work)


def _tabulated(
    gpu: GpuRun, schedule: Schedule, stage: Stage, tables: Sequence[GpuTensor]
) -> Iterator[tuple[Window, Window]]:
    """Each pair of windows in turn, with their bands in `tables`."""
    row_table, column_table, _ = stages.divide(tables)
    for rows in schedule.windows(stage.rows):
        tabulate(gpu, stage.rows, rows, row_table)
        for columns in schedule.windows(stage.columns):
            tabulate(gpu, stage.columns, columns, column_table)
            yield rows, columns


def tabulate(gpu: GpuRun, axis: Axis, window: Window, table: Sequence[GpuTensor]) -> None:
    entries = window.length * window.taps
    gpu.launch_over(_MODULE.kernel("tabulate"), entries, *table, *_describe(axis, window))
    gpu.account(entries * stages.TABLE_ENTRY_WORK)


# Making a struct takes longer than a small launch, so recent ones are kept.
@functools.lru_cache(maxsize=1024)
def _describe(axis: Axis, window: Window) -> tuple[np.void, ...]:
    return struct(**axis._asdict()), divisor(axis.segments), struct(**window._asdict())


@functools.lru_cache(maxsize=1024)
def _geometry(stage: Stage, rows: Window, columns: Window) -> np.void:
    return struct(
        lines=stage.lines(rows),
        middle=divisor(stage.middle),
        rows=divisor(rows.length),
        inner=divisor(stage.inner),
        columns=columns.length,
        source=struct(**stage.source_strides._asdict()),
        target=struct(**stage.target_strides._asdict()),
        target_start=stage.target_start(rows, columns),
    )


@functools.lru_cache(maxsize=1024)
def _tile(stage: Stage, window: Window, width: int) -> np.void:
    columns = stages.tile_columns(stage, _TILE_CAPACITY)
    if _WARP < columns < window.length:  # Then each warp writes whole sectors.
        columns -= columns % _WARP
    pitch = round_up(stage.columns.span(columns) * stage.inner + width - 1, width)
    lines = min(_TILE_TARGETS // (columns * stage.inner), _MAX_TILE_LINES)
    return struct(
        lines=min(_SHELF // pitch, lines // _LINE_GROUP) * _LINE_GROUP,
        columns=columns,
        pitch=pitch,
        across=divisor(ceil_div(window.length, columns)),
    )


MODULES = (_MODULE,)
ALGORITHMS = algorithms.listing(
    pick=_pick, tiled=_tiled, direct=_direct, tile_capacity=_TILE_CAPACITY
)
