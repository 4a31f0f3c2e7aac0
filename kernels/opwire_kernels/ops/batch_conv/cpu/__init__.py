"""Batch convolution on the CPU: a thread sums a tile of results, then finishes it."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cpu.device import CpuRun
from opwire_kernels.devices.turns import SLICE_SECONDS
from opwire_kernels.ops.batch_conv.cpu import tiling as cpu_tiling
from opwire_kernels.ops.batch_conv.cpu.block import BLOCK_CHANNELS
from opwire_kernels.ops.batch_conv.cpu.correlate import correlate
from opwire_kernels.ops.batch_conv.cpu.epilogue import finish
from opwire_kernels.ops.batch_conv.cpu.gemm import CHUNK_DEPTH, gemm
from opwire_kernels.ops.batch_conv.cpu.tiles import Axis, Geometry
from opwire_kernels.ops.batch_conv.cpu.tiling import Tiling
from opwire_kernels.ops.batch_conv.spec import ACTIVATIONS, BatchConv
from opwire_kernels.tensors import FLOAT32, Array, TensorSpec, round_up, spec

_MAX_CORRELATE_CHANNELS = 4
_ROUND_SECONDS = SLICE_SECONDS / 2


class _Kernel(NamedTuple):
    add_steps: Callable[..., None]
    count_steps: cpu_tiling.CountSteps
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
    tiling = cpu_tiling.cut(problem, target, kernel.count_steps)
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
    tiling, geometry = cpu_tiling.cut(problem, cpu.target, kernel.count_steps), _geometry(problem)
    x, weight, y = x.reshape(-1), weight.reshape(-1), y.reshape(-1)
    bias = np.empty(0, problem.sum_dtype) if bias is None else bias.reshape(-1)
    z = np.empty(0, y.dtype) if z is None else z.reshape(-1)
    scales = problem.sum_scales, problem.scales.z, problem.scales.out
    rules = problem.bias_per_element, ACTIVATIONS.index(problem.activation), *scales

    def compute(worker: int, numbers: Iterator[int]) -> Iterator[None]:
        """Computes tiles in one worker's workspace, and yields after each part of their sums."""
        sums, values, *scratch = (array[worker] for array in workspace)
        for number in numbers:
            tile = tiling[number]
            for start in range(0, tiling.steps, tiling.part_steps):
                stop = min(start + tiling.part_steps, tiling.steps)
                kernel.add_steps(sums, x, weight, geometry, tile, start, stop, *scratch)
                yield
            finish(y, sums, bias, z, geometry, tile, values, *rules)

    def compute_whole(worker: int, start: int, stop: int) -> None:
        for _ in compute(worker, iter(range(start, stop))):
            pass

    workers = len(workspace[0])
    if tiling.part_steps == tiling.steps:
        cpu.parallel(compute_whole, tiling.tiles, problem.work, workers=workers)
    else:
        numbers = iter(range(tiling.tiles))  # Each worker takes the next when it is ready.
        _run_in_rounds(cpu, [compute(worker, numbers) for worker in range(workers)], problem.work)


def _run_in_rounds(cpu: CpuRun, jobs: list[Iterator[None]], work: int) -> None:
    """Runs jobs side by side. Others may have the device after each round, even in mid-tile."""
    ended: set[Iterator[None]] = set()

    def advance(_: int, start: int, stop: int) -> None:
        end = time.monotonic() + _ROUND_SECONDS
        for job in jobs[start:stop]:
            if not any(time.monotonic() > end for _ in job):
                ended.add(job)

    while jobs := [job for job in jobs if job not in ended]:
        cpu.parallel(advance, len(jobs), work)


def _gemm_scratch(problem: BatchConv, tiling: Tiling) -> tuple[TensorSpec, ...]:
    depth = min(problem.depth, CHUNK_DEPTH)
    lengths = round_up(tiling.tile[1], BLOCK_CHANNELS), tiling.pitch
    return tuple(spec(depth * length, problem.sum_dtype) for length in lengths)


def _correlate_scratch(problem: BatchConv, tiling: Tiling) -> tuple[TensorSpec, ...]:
    down, across = cpu_tiling.margins(problem)
    patch = spec((tiling.tile[2] + down) * (tiling.tile[3] + across), FLOAT32)
    return patch, patch


def _correlate_objection(problem: BatchConv, target: Target) -> str | None:
    if problem.window.taps == 1 or problem.window.dilation != (1, 1):
        return "needs a filter larger than 1x1, and dilation 1"
    if problem.out_channels > _MAX_CORRELATE_CHANNELS:
        return f"needs at most {_MAX_CORRELATE_CHANNELS} output channels in each group"
    return None


_CORRELATE = _Kernel(correlate, cpu_tiling.correlate_steps, _correlate_scratch)
_GEMM = _Kernel(gemm, cpu_tiling.gemm_steps, _gemm_scratch)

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
