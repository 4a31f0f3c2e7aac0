"""Launches direct.cu, which serves every call."""

import functools
from dataclasses import dataclass

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cuda.gpu import BLOCK, MAX_CACHED_BYTES, GpuRun, GpuTensor
from opwire_kernels.devices.cuda.kernel import Kernel, Module, divisor, instance, struct
from opwire_kernels.ops.batch_conv.cuda.launch import (
    channel_scales_table,
    geometry_struct,
    output_struct,
)
from opwire_kernels.ops.batch_conv.spec import BatchConv
from opwire_kernels.tensors import FLOAT32, INT8, INT32, TensorSpec, ceil_div, spec

_PIXELS = 4  # for each thread, as in direct.cu
_CHANNELS = 4  # for each thread, unless a group has only one
_ENOUGH_THREADS = 1 << 16
_MIN_PART_DEPTH = 64
_MAX_PART_DEPTH = 1 << 15  # With longer sums, a launch that fits a slice has few threads.
_MAX_PARTS = 1 << 12  # One thread adds them up.
_ROUND_DEPTH = 1 << 13  # A part that still exceeds _MAX_PART_DEPTH is summed in such rounds.
_CARRIED_SUMS = MAX_CACHED_BYTES // 4
_EPILOGUE_DEPTH = 16  # Finishing a result costs about as much as so many products.

MODULE = Module(
    "ops/batch_conv/cuda/direct.cu",
    [
        instance("direct", *types, channels)
        for types in ((FLOAT32, FLOAT32, FLOAT32), (INT8, INT8, INT32), (INT32, INT8, INT32))
        for channels in (1, _CHANNELS)
    ]
    + [instance("finish_parts", *types) for types in ((FLOAT32, FLOAT32), (INT8, INT32))],
)


@dataclass(frozen=True)
class _Division:
    """How the work is shared among threads. Depths count operands, which may be packs."""

    problem: BatchConv
    workspace_budget: int

    @property
    def channels(self) -> int:
        return 1 if self.problem.out_channels == 1 else _CHANNELS

    @property
    def channel_blocks(self) -> int:
        return ceil_div(self.problem.out_channels, self.channels)

    @property
    def lanes(self) -> int:
        return ceil_div(self.problem.window.output_pixels, _PIXELS)

    @property
    def threads_per_part(self) -> int:
        return self.problem.convolutions * self.channel_blocks * self.lanes

    @property
    def depth(self) -> int:
        return self.problem.depth // self.problem.layout.pack

    @functools.cached_property
    def parts(self) -> int:
        wanted = max(
            _ENOUGH_THREADS // self.threads_per_part, ceil_div(self.depth, _MAX_PART_DEPTH)
        )
        affordable = self.workspace_budget // (4 * self.problem.result.size)
        return max(1, min(wanted, affordable, self.depth // _MIN_PART_DEPTH, _MAX_PARTS))

    @property
    def part_depth(self) -> int:
        return ceil_div(self.depth, self.parts)

    @property
    def blocks(self) -> int:
        return ceil_div(self.threads_per_part * self.parts, BLOCK)

    @functools.cached_property
    def only_round(self) -> np.void:
        return struct(start=0, stop=self.part_depth)

    @functools.cached_property
    def structs(self) -> tuple[np.void, np.void, np.void]:
        """Geometry, Division and Output."""
        problem = self.problem
        in_channels = problem.in_channels // problem.layout.pack
        window = problem.window
        height, width = window.filter
        row_step, column_step = problem.walk(0).step, problem.walk(1).step
        deep = _axis(in_channels, 0, 0, window.input_pixels, window.taps)
        down = _axis(height, row_step, 0, row_step * window.input[1], width)
        across = _axis(width, 0, column_step, column_step, 1)
        inner, outer = (deep, across) if in_channels > width else (across, deep)
        division = struct(
            channel_blocks=divisor(self.channel_blocks),
            parts=divisor(self.parts),
            lanes=divisor(self.lanes),
            threads=self.threads_per_part * self.parts,
            image_size=in_channels * window.input_pixels,
            depth=self.depth,
            part_depth=self.part_depth,
            inner=inner,
            middle=down,
            outer=outer,
        )
        return geometry_struct(problem), division, output_struct(problem)


_divide = functools.lru_cache(maxsize=256)(_Division)  # Structs are slow to build.


def _axis(length: int, row: int, column: int, offset: int, weight: int) -> np.void:
    step = [np.uint64(move % 2**64) for move in (row, column, offset, weight)]
    return struct(length=divisor(length), step=step)


def _workspace(problem: BatchConv, target: Target) -> tuple[TensorSpec, ...]:
    parts = _Division(problem, target.workspace_budget).parts
    return (spec(parts * problem.result.size, problem.sum_dtype),) if parts > 1 else ()


def _run(
    gpu: GpuRun,
    problem: BatchConv,
    x: GpuTensor,
    weight: GpuTensor,
    bias: GpuTensor | None,
    z: GpuTensor | None,
    y: GpuTensor,
    partial_sums: GpuTensor | None = None,
) -> None:
    division = _divide(problem.cache_key, gpu.target.workspace_budget)
    if problem.layout.pack > 1:
        x, weight = x.view(INT32), weight.view(INT32)
    kernel = MODULE.kernel("direct", x.dtype, y.dtype, problem.sum_dtype, division.channels)
    epilogue = bias, channel_scales_table(gpu, problem), z, y
    arguments = x, weight, *epilogue, partial_sums, *division.structs
    if division.part_depth > _MAX_PART_DEPTH:
        _launch_in_rounds(gpu, kernel, division, *arguments)
    else:
        work, sole = _block_work(division.part_depth), division.only_round
        gpu.launch_in_slices(kernel, division.blocks, BLOCK, work, *arguments, sole, None)
    if partial_sums is not None:
        kernel = MODULE.kernel("finish_parts", y.dtype, problem.sum_dtype)
        blocks, block_bytes = ceil_div(y.size, BLOCK), BLOCK * 4 * division.parts
        sizes = y.size, division.parts, divisor(problem.window.output_pixels)
        finishing = partial_sums, *epilogue, *sizes, division.structs[-1]
        with gpu.moving():
            gpu.launch_in_slices(kernel, blocks, BLOCK, block_bytes, *finishing)


def _block_work(depth: int) -> int:
    return BLOCK * _PIXELS * _CHANNELS * (depth + _EPILOGUE_DEPTH)


def _launch_in_rounds(gpu: GpuRun, kernel: Kernel, division: _Division, *arguments: object) -> None:
    """Sums long parts over several launches, a few blocks at a time, to keep `carried` small.

    `carried` comes from the device's cache, because `direct` also serves calls that allow no
    workspace. Other calls run between rounds, so it gets a unique key.
    """
    room = spec(_CARRIED_SUMS, division.problem.sum_dtype)
    (carried,) = gpu.cached(object(), [room], lambda _: None)
    most_blocks = _CARRIED_SUMS // (BLOCK * _PIXELS * division.channels)
    for first in range(0, division.blocks, most_blocks):
        blocks = min(most_blocks, division.blocks - first)
        for start in range(0, division.part_depth, _ROUND_DEPTH):
            span = struct(start=start, stop=min(start + _ROUND_DEPTH, division.part_depth))
            gpu.launch(kernel, blocks, BLOCK, first, *arguments, span, carried)
            gpu.account(blocks * _block_work(_ROUND_DEPTH))


ALGORITHM = Algorithm("direct", _run, deterministic=True, workspace=_workspace)
