"""What the launches of both CUDA modules share."""

import numpy as np

from opwire_kernels.batch_conv.spec import ACTIVATIONS, BatchConv
from opwire_kernels.devices.kernel import divisor, struct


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
