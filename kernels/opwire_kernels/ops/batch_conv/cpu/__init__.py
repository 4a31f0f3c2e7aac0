"""Batch convolution on the CPU: each thread sums a tile, then applies bias and activation."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cpu.device import CpuRun, Steps
from opwire_kernels.ops.batch_conv.cpu.correlate import correlate
from opwire_kernels.ops.batch_conv.cpu.epilogue import finish
from opwire_kernels.ops.batch_conv.cpu.gemm import CHUNK_DEPTH, gemm
from opwire_kernels.ops.batch_conv.cpu.tiles import BLOCK_CHANNELS, Axis, Geometry
from opwire_kernels.ops.batch_conv.cpu.tiling import (
    CountSteps,
    Tiling,
    correlate_steps,
    cut,
    gemm_steps,
    margins,
)
from opwire_kernels.ops.batch_conv.spec import ACTIVATIONS, BatchConv
from opwire_kernels.tensors import FLOAT32, Array, TensorSpec, round_up, spec

_MAX_CORRELATE_CHANNELS = 4


class _Kernel(NamedTuple):
    add_steps: Callable[..., None]
    count_steps: CountSteps
    scratch: Callable[[BatchConv, Tiling], tuple[TensorSpec, ...]]


def _geometry(problem: BatchConv) -> Geometry:
    window = problem.window
    down, across = (
        Axis(window.input[axis], window.filter[axis], window.output[axis], *problem.walk(axis))
        for axis in range(2)
    )
    return Geometry(problem.layout.pack, problem.in_channels, problem.out_channels, down, across)


def _workspace(kernel: _Kernel, problem: BatchConv, target: Target) -> tuple[TensorSpec, ...]:
    """Sums, a line of values and the kernel's scratch, for as many threads as fit."""
    tiling = cut(problem, target, kernel.count_steps)
    lines = tiling.tile[0] * tiling.tile[1] + BLOCK_CHANNELS - 1
    sums, values = spec(lines * tiling.pitch, problem.sum_dtype), spec(tiling.pitch, FLOAT32)
    arrays = sums, values, *kernel.scratch(problem, tiling)
    affordable = target.workspace_budget // sum(array.nbytes for array in arrays)
    workers = max(1, min(target.threads, tiling.tiles, affordable))
    return tuple(spec((workers, array.size), array.dtype) for array in arrays)


def _run(
    kernel: _Kernel,
    cpu: CpuRun,
    problem: BatchConv,
    x: Array,
    weight: Array,
    bias: Array | None,
    z: Array | None,
    y: Array,
    *workspace: Array,
) -> None:
    tiling, geometry = cut(problem, cpu.target, kernel.count_steps), _geometry(problem)
    x, weight, y = x.reshape(-1), weight.reshape(-1), y.reshape(-1)
    bias = np.empty(0, problem.sum_dtype) if bias is None else bias.reshape(-1)
    z = np.empty(0, y.dtype) if z is None else z.reshape(-1)
    scales = problem.sum_scales, problem.scales.z, problem.scales.out
    rules = problem.bias_per_element, ACTIVATIONS.index(problem.activation), *scales

    def compute(worker: int, number: int) -> Steps:
        """Computes a tile in one worker's workspace, and yields after each part of its sums."""
        sums, values, *scratch = (array[worker] for array in workspace)
        tile = tiling[number]
        for start in range(0, tiling.steps, tiling.part_steps):
            stop = min(start + tiling.part_steps, tiling.steps)
            kernel.add_steps(sums, x, weight, geometry, tile, start, stop, *scratch)
            yield
        finish(y, sums, bias, z, geometry, tile, values, *rules)

    cpu.stepwise(compute, tiling.tiles, problem.work, workers=len(workspace[0]))


def _gemm_scratch(problem: BatchConv, tiling: Tiling) -> tuple[TensorSpec, ...]:
    depth = min(problem.depth, CHUNK_DEPTH)
    lengths = round_up(tiling.tile[1], BLOCK_CHANNELS), tiling.pitch
    return tuple(spec(depth * length, problem.sum_dtype) for length in lengths)


def _correlate_scratch(problem: BatchConv, tiling: Tiling) -> tuple[TensorSpec, ...]:
    down, across = margins(problem)
    patch = spec((tiling.tile[2] + down) * (tiling.tile[3] + across), FLOAT32)
    return patch, patch


def _correlate_objection(problem: BatchConv, target: Target) -> str | None:
    if problem.window.taps == 1 or problem.window.dilation != (1, 1):
        return "needs a filter larger than 1x1, and dilation 1"
    if problem.out_channels > _MAX_CORRELATE_CHANNELS:
        return f"needs at most {_MAX_CORRELATE_CHANNELS} output channels in each group"
    return None


_CORRELATE = _Kernel(correlate, correlate_steps, _correlate_scratch)
_GEMM = _Kernel(gemm, gemm_steps, _gemm_scratch)

ALGORITHMS = {
    "batch_conv_bias": (
        Algorithm(
            "correlate",
            functools.partial(_run, _CORRELATE),
            deterministic=True,
            objection=_correlate_objection,
            workspace=functools.partial(_workspace, _CORRELATE),
        ),
        Algorithm(
            "gemm",
            functools.partial(_run, _GEMM),
            deterministic=True,
            workspace=functools.partial(_workspace, _GEMM),
        ),
    )
}
