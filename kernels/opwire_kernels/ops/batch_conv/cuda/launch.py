"""What the launches of both CUDA modules share."""

import numpy as np

from opwire_kernels.devices.cuda.gpu import GpuRun, GpuTensor
from opwire_kernels.devices.cuda.kernel import divisor, struct
from opwire_kernels.ops.batch_conv.spec import ACTIVATIONS, BatchConv, Scales
from opwire_kernels.tensors import TensorSpec

# With scales within this factor of 1, nothing overflows or underflows when `OutScale` in
# quantise.cuh multiplies by a reciprocal instead of dividing.
_MODERATE_SCALE = 2.0**40


def channel_scales_table(gpu: GpuRun, problem: BatchConv) -> GpuTensor | None:
    """The scales for each channel, cached on the device so that later calls need no copy."""
    if not (data := problem.channel_scales):
        return None
    specs = [TensorSpec.of(problem.sum_scales)]
    return gpu.cached(("channel scales", data), specs, lambda table: gpu.write(table, data))[0]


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
        activation=np.int32(ACTIVATIONS.index(problem.activation)),
        sum_scale=problem.scales.sum,
        z_scale=problem.scales.z,
        out_scale=out_scale_struct(problem.scales),
    )


def out_scale_struct(scales: Scales) -> np.void:
    moderate = scales.out >= 1 / _MODERATE_SCALE and max(scales) <= _MODERATE_SCALE
    return struct(value=scales.out, reciprocal=np.float32(1) / scales.out if moderate else 0.0)
