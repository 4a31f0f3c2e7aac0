"""Deformable convolution with a 3x3 filter and a mask, against torchvision."""

import functools
import math

import numpy as np
import torch
import torchvision

from benchmarks.workloads.base import SUM_TOLERANCE, Call, Way, Workload, noise, resident
from opwire_kernels.tensors import FLOAT16, Array, DType, Shape

PEER = "torchvision"

_GROUPS = 8
_TAPS = 9


def forward(shape: Shape, dtype: DType, device: str) -> Workload:
    arrays = _inputs(shape, dtype)
    x, weight, offset, mask = (resident(array, device) for array in arrays.values())
    step = functools.partial(torchvision.ops.deform_conv2d, x, offset, weight, padding=1, mask=mask)
    calls = [Call("deform_conv2d", {**arrays, "padding": 1})]
    return Workload(calls, [Way(PEER, [step])], SUM_TOLERANCE[dtype])


def gradients(shape: Shape, dtype: DType, device: str) -> Workload:
    arrays = {**_inputs(shape, dtype), "grad": noise(shape, dtype, seed=1)}
    x, weight, offset, mask, grad = (resident(array, device) for array in arrays.values())
    bias = weight.new_zeros(len(weight))
    stride = padding = dilation = (1, 1)

    def step() -> tuple[torch.Tensor, ...]:
        # What autograd would call, without its bookkeeping.
        x_grad, weight_grad, offset_grad, mask_grad, _ = (
            torch.ops.torchvision._deform_conv2d_backward(
                grad, x, weight, offset, mask, bias, *stride, *padding, *dilation, 1, _GROUPS, True
            )
        )
        return x_grad, offset_grad, mask_grad, weight_grad

    for_data = {**arrays, "padding": 1}
    for_filter = {name: value for name, value in for_data.items() if name != "weight"}
    calls = [
        Call("deform_conv2d_backward_data", for_data),
        Call("deform_conv2d_backward_filter", {**for_filter, "weight_shape": tuple(weight.shape)}),
    ]
    return Workload(calls, [Way(PEER, [step])], SUM_TOLERANCE[dtype])


def forward_and_gradients(shape: Shape, dtype: DType, device: str) -> Workload:
    parts = forward(shape, dtype, device), gradients(shape, dtype, device)
    calls = [call for part in parts for call in part.calls]
    steps = [step for part in parts for step in part.ways[0].steps]
    return Workload(calls, [Way(PEER, steps)], SUM_TOLERANCE[dtype])


def _inputs(shape: Shape, dtype: DType) -> dict[str, Array]:
    batch, channels, height, width = shape
    return {
        "x": noise(shape, dtype),
        "weight": noise((channels, channels, 3, 3), dtype) / math.sqrt(channels * _TAPS),
        "offset": _offsets((batch, _GROUPS * _TAPS * 2, height, width), dtype),
        "mask": np.abs(noise((batch, _GROUPS * _TAPS, height, width), dtype)),
    }


def _offsets(shape: Shape, dtype: DType) -> Array:
    """Up to two pixels each way, and never whole, where the libraries' gradients differ.

    torchvision adds up float16 positions in float16, which holds quarters exactly up to 512.
    """
    parts = 4 if dtype == FLOAT16 else 1024
    generator = np.random.default_rng(shape)
    whole = generator.integers(-2, 2, shape, np.int16)
    fraction = generator.integers(1, parts, shape, np.int16) / np.float32(parts)
    return np.asarray(whole + fraction, dtype)
