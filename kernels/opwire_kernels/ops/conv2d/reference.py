"""conv2d in plain NumPy: a batch convolution that gives each sample the same filter."""

import numpy as np

from opwire_kernels.ops.batch_conv import reference as batch_conv
from opwire_kernels.ops.conv2d.spec import Conv2d
from opwire_kernels.tensors import FLOAT32, Array


def convolve(problem: Conv2d, x: Array, weight: Array, bias: Array | None) -> Array:
    filters = np.broadcast_to(weight.astype(FLOAT32), (problem.batch, *weight.shape))
    bias = None if bias is None else bias.astype(FLOAT32)
    batched = problem.as_batch_conv(problem.batch)
    y = batch_conv.convolve(batched, x.astype(FLOAT32), filters, bias, None)
    return y.astype(problem.dtype)
