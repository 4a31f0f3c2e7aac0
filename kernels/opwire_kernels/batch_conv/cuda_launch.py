"""What the launches of both CUDA modules share."""

from typing import Any

import numpy as np

from opwire_kernels.batch_conv.spec import ACTIVATIONS, BatchConv
from opwire_kernels.devices.gpu import GpuRun
from opwire_kernels.devices.kernel import Kernel, divisor, struct


def geometry_struct(problem: BatchConv) -> np.void:
    height, width = problem.window.input
    return struct(
        height=height,
        width=width,
        output_width=divisor(problem.window.output[1]),
        down=problem.walk(0),
        across=problem.walk(1),
    )


def output_struct(problem: BatchConv) -> np.void:
    return struct(
        channels=problem.out_channels,
        pixels=problem.window.output_pixels,
        all_channels=divisor(problem.groups * problem.out_channels),
        packed=problem.layout.pack > 1,
        bias_per_element=problem.bias_per_element,
        activation=ACTIVATIONS.index(problem.activation),
        sum_scale=problem.scales.sum,
        z_scale=problem.scales.z,
        out_scale=problem.scales.out,
    )


def launch_in_slices(
    gpu: GpuRun, kernel: Kernel, blocks: int, threads: int, block_work: int, *arguments: Any
) -> None:
    """The kernel's first parameter is the number of its slice's first block."""
    step = max(1, gpu.SLICE_WORK // block_work)
    for first in range(0, blocks, step):
        count = min(step, blocks - first)
        gpu.launch(kernel, count, threads, first, *arguments)
        gpu.account(count * block_work)
