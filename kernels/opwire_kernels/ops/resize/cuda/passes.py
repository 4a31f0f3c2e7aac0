"""Queues one stage of a resize on a GPU, with the tables that it needs."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opwire_kernels.devices.cuda.gpu import BLOCK, GpuRun, GpuTensor
from opwire_kernels.devices.cuda.kernel import Kernel, divisor, struct
from opwire_kernels.ops.resize.cuda import tables
from opwire_kernels.ops.resize.stages import Stage, Window

MOVES = 2  # The work of reading an element and of writing one.
_THREAD_WORK = 16  # The fixed cost of a thread: finding its place.


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    block_work: int  # Multiply-adds, plus elements moved, as in `Problem.work`.
    shape: np.void  # The kernel's last parameter.

    def queue(self, gpu: GpuRun, *tensors: GpuTensor) -> None:
        work = self.block_work + BLOCK * _THREAD_WORK
        gpu.launch_in_slices(self.kernel, self.blocks, BLOCK, work, *tensors, self.shape)


class Pass:
    """Runs a stage, and keeps its launch arguments, which are slow to build, for the next call."""

    def __init__(self, stage: Stage, launch_for: Callable[[Stage, Window, Window], Launch]):
        self._stage = stage
        self._launch_for = launch_for
        self._fits_cache = tables.fits_cache(stage)
        self._key = f"resize {stage.rows} {stage.columns}"  # A string remembers its hash.
        self._windows = tables.whole(stage.rows), tables.whole(stage.columns)
        self._table_specs = tuple(map(tables.table_spec, self._windows))

    @functools.cached_property
    def _whole_launch(self) -> Launch:
        return self._launch_for(self._stage, *self._windows)

    def run(self, gpu: GpuRun, source: GpuTensor, target: GpuTensor, *space: GpuTensor) -> None:
        """`space` is the workspace for windows. Without it, the cache holds the tables."""
        stage = self._stage
        if not space and self._fits_cache:
            make = functools.partial(tables.tabulate_whole, gpu, stage)
            cached = gpu.cached(self._key, self._table_specs, make)
            self._whole_launch.queue(gpu, source, target, *cached)
            return
        row_space, column_space = space or (None, None)
        for rows, row_table in tables.tabulate_in_windows(gpu, stage.rows, row_space):
            windows = tables.tabulate_in_windows(gpu, stage.columns, column_space)
            for columns, column_table in windows:
                launch = self._launch_for(stage, rows, columns)
                launch.queue(gpu, source, target, row_table, column_table)


def geometry(stage: Stage, rows: Window, columns: Window) -> np.void:
    """The `Geometry` of geometry.cuh."""
    return struct(
        lines=stage.lines(rows),
        middle=divisor(stage.middle),
        rows=divisor(rows.length),
        inner=divisor(stage.inner),
        columns=columns.length,
        source=struct(**stage.source_strides._asdict()),
        target=struct(**stage.target_strides._asdict()),
        target_start=stage.target_start(rows, columns),
        row_pitch=tables.pitch(rows),
        column_pitch=tables.pitch(columns),
    )
