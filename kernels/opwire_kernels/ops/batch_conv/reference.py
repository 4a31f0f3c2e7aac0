"""Batch convolution in plain NumPy."""

from collections.abc import Callable

import numpy as np

from opwire_kernels.ops.batch_conv.spec import BatchConv
from opwire_kernels.tensors import Array

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda v: v,
    "relu": lambda v: np.maximum(v, 0),
    "h_swish": lambda v: (v * np.clip(v + 3, 0, 6)) * np.float32(1 / 6),
    "sigmoid": lambda v: 1 / (1 + np.exp(-v)),
    "silu": lambda v: v / (1 + np.exp(-v)),
}


def convolve(
    problem: BatchConv, x: Array, weight: Array, bias: Array | None, z: Array | None
) -> Array:
    sums = problem.layout.from_nchw(_sum_products(problem, x, weight))
    per_channel = problem.layout.shape(1, problem.groups * problem.out_channels, 1, 1)
    if bias is not None:
        sums += bias if problem.bias_per_element else bias.reshape(per_channel)
    activate = _ACTIVATIONS[problem.activation]
    if not problem.quantised:
        return np.asarray(activate(sums if z is None else sums + z), np.float32)
    wrapped = sums.astype(np.int64).astype(np.int32)
    values = wrapped.astype(np.float32) * np.resize(problem.sum_scales, per_channel)
    if z is not None:
        values = values + z.astype(np.float32) * problem.scales.z
    units = np.rint(activate(values) / problem.scales.out)
    return np.asarray(np.clip(np.nan_to_num(units), -128, 127), np.int8)


def _sum_products(problem: BatchConv, x: Array, weight: Array) -> Array:
    """[N, OC, OH, OW] in float64, which holds the integer sums exactly."""
    layout, window = problem.layout, problem.window
    filters = layout.to_nchw(weight.reshape(-1, *weight.shape[2:]))
    if problem.flip:
        filters = filters[:, :, ::-1, ::-1]
    bordered = np.pad(layout.to_nchw(x), ((0, 0), (0, 0), (1, 1), (1, 1)))
    rows, columns = _positions(problem, 0), _positions(problem, 1)
    patches = bordered[:, :, rows[:, None, :, None], columns[None, :, None, :]]
    sums = np.matmul(
        filters.reshape(problem.convolutions, problem.out_channels, problem.depth),
        patches.reshape(problem.convolutions, problem.depth, window.output_pixels),
        dtype=np.float64,
    )
    return np.reshape(sums, layout.dimensions(problem.result.shape))


def _positions(problem: BatchConv, axis: int) -> Array:
    """[tap, output] -> an index into the image with a border of zeros, where all padding lands."""
    window = problem.window
    taps = np.arange(window.filter[axis]) * window.dilation[axis]
    corners = np.arange(window.output[axis]) * window.stride[axis] - window.padding[axis]
    return np.asarray(np.clip(taps[:, None] + corners, -1, window.input[axis]) + 1)
