"""Makes the tables of bands that the CUDA kernels read.

Small tables stay in the device's cache, so a repeated call does not make them again. Larger ones
are made in workspace, a window at a time. A window costs several launches, so where the workspace
would hold only short ones, longer ones go through the cache instead.
"""

import functools
from collections.abc import Iterator

import numpy as np

from opwire_kernels.devices.cuda.gpu import MAX_CACHED_BYTES, GpuRun, GpuTensor
from opwire_kernels.devices.cuda.kernel import Module, divisor, struct
from opwire_kernels.ops.resize import stages
from opwire_kernels.ops.resize.axes import Axis
from opwire_kernels.ops.resize.stages import Schedule, Stage, Window
from opwire_kernels.tensors import FLOAT32, INT64, UINT8, TensorSpec, round_up, spec

MODULE = Module("ops/resize/cuda/tabulate.cu", ["tabulate"])

_CHUNK = 4  # bands.cuh has the same number.
_WINDOW_STEP = 64  # Windows start at multiples of this, which keeps vectors aligned.


def whole(axis: Axis) -> Window:
    return Window(0, axis.sums, axis.segment_taps)


def pitch(window: Window) -> np.uint32:
    """The bands that a table has room for. An even number keeps its weights aligned."""
    return np.uint32(round_up(window.length, 2))


def table_spec(window: Window) -> TensorSpec:
    """Room for a `Table` of bands.cuh."""
    return spec(round_up(window.length, 2) * _band_bytes(window.taps), UINT8)


def workspace(schedule: Schedule) -> tuple[TensorSpec, ...]:
    """The results between stages; then, unless the cache takes them, a table for each axis."""
    if all(map(fits_cache, schedule.stages)) or schedule.table_bytes < _cached_window_bytes():
        return schedule.partials

    def largest(axes: list[Axis]) -> TensorSpec:
        tables = (table_spec(next(_windows(axis, schedule.table_bytes))) for axis in axes)
        return max(tables, key=lambda table: table.nbytes)

    rows = largest([stage.rows for stage in schedule.stages])
    columns = largest([stage.columns for stage in schedule.stages])
    return (*schedule.partials, rows, columns)


def fits_cache(stage: Stage) -> bool:
    return _table_bytes(stage) <= MAX_CACHED_BYTES


def tabulate_whole(gpu: GpuRun, stage: Stage, rows: GpuTensor, columns: GpuTensor) -> None:
    tabulate(gpu, stage.rows, whole(stage.rows), rows)
    tabulate(gpu, stage.columns, whole(stage.columns), columns)


def tabulate_in_windows(
    gpu: GpuRun, axis: Axis, space: GpuTensor | None
) -> Iterator[tuple[Window, GpuTensor]]:
    """Each window in turn, with its table. That is in the workspace, or without one, the cache."""
    if space is not None:
        for window in _windows(axis, space.nbytes):
            tabulate(gpu, axis, window, space)
            yield window, space
        return
    for window in _windows(axis, _cached_window_bytes()):
        make = functools.partial(tabulate, gpu, axis, window)
        (table,) = gpu.cached(("resize", axis, window), [table_spec(window)], make)
        yield window, table


def tabulate(gpu: GpuRun, axis: Axis, window: Window, table: GpuTensor) -> None:
    entries = window.length * window.taps
    arguments = struct(**axis._asdict()), divisor(axis.segments), struct(**window._asdict())
    gpu.launch_over(MODULE.kernel("tabulate"), entries, table, pitch(window), *arguments)
    gpu.account(entries * stages.TABLE_ENTRY_WORK)


def _cached_window_bytes() -> int:
    return MAX_CACHED_BYTES // 2  # A call holds one for each axis.


def _windows(axis: Axis, table_bytes: int) -> Iterator[Window]:
    _, sums, taps = everything = whole(axis)
    if table_spec(everything).nbytes <= table_bytes:
        yield everything
        return
    length = max(table_bytes // _band_bytes(taps) // _WINDOW_STEP, 1) * _WINDOW_STEP
    for start in range(0, sums, length):
        yield Window(start, min(length, sums - start), taps)


@functools.lru_cache(maxsize=256)
def _table_bytes(stage: Stage) -> int:
    return sum(table_spec(whole(axis)).nbytes for axis in (stage.rows, stage.columns))


def _band_bytes(taps: int) -> int:
    return INT64.itemsize + round_up(taps, _CHUNK) * FLOAT32.itemsize
