"""Launches direct.cu, which serves every call."""

import functools
from dataclasses import dataclass

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.batch_conv.cuda_launch import geometry_struct, output_struct
from opwire_kernels.batch_conv.spec import BatchConv
from opwire_kernels.devices.gpu import BLOCK, GpuRun, GpuTensor
from opwire_kernels.devices.kernel import Module, divisor, instance, struct
from opwire_kernels.tensors import FLOAT32, INT8, INT32, TensorSpec, ceil_div, spec

_PIXELS = 4  # for each thread, as in direct.cu
_CHANNELS = 4  # for each thread, unless a group has only one
_ENOUGH_THREADS = 1 << 16
_MIN_PART_DEPTH = 64
_MAX_PART_DEPTH = 1 << 16  # With more, one slice of work would be too few threads.
_MAX_PARTS = 1 << 12  # One thread adds them up.

MODULE = Module(
    "batch_conv/direct.cu",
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
        wanted = max(_ENOUGH_THREADS // self.threads_per_part, self.depth // _MAX_PART_DEPTH)
        affordable = self.workspace_budget // (4 * self.problem.result.size)
        return max(1, min(wanted, affordable, self.depth // _MIN_PART_DEPTH, _MAX_PARTS))

    @property
    def part_depth(self) -> int:
        return ceil_div(self.depth, self.parts)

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
    division = _divide(problem, gpu.target.workspace_budget)
    if problem.layout.pack > 1:
        x, weight = x.view(INT32), weight.view(INT32)
    kernel = MODULE.kernel("direct", x.dtype, y.dtype, problem.sum_dtype, division.channels)
    blocks = ceil_div(division.threads_per_part * division.parts, BLOCK)
    block_work = BLOCK * _PIXELS * _CHANNELS * division.part_depth
    arguments = x, weight, bias, z, y, partial_sums, *division.structs
    gpu.launch_in_slices(kernel, blocks, BLOCK, block_work, *arguments)
    if partial_sums is not None:
        kernel = MODULE.kernel("finish_parts", y.dtype, problem.sum_dtype)
        sizes = y.size, division.parts, divisor(problem.window.output_pixels)
        gpu.launch_over(kernel, y.size, partial_sums, bias, z, y, *sizes, division.structs[-1])


ALGORITHM = Algorithm("direct", _run, deterministic=True, workspace=_workspace)
