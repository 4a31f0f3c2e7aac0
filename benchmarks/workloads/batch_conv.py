"""int8 batch convolution, against a float convolution of torch with one group for each sample."""

import functools

import numpy as np
import torch

from benchmarks.workloads.base import Call, Way, Workload, resident
from opwire_kernels.operators import sample
from opwire_kernels.tensors import INT8, DType, Shape

FILTER_SIDES = (1, 3)

_INPUT_SCALE = 2.0**-7  # A power of two, so that float16 holds the inputs exactly.
_OUTPUT_SCALE = 2.0**-2


def quantised(shape: Shape, side: int, peer_dtype: DType, device: str) -> Workload:
    """torch is handed floats and gives floats: its conversions from and to int8 are not timed."""
    batch, channels, height, width = shape
    x, weight = sample(shape, INT8), sample((batch, channels, channels, side, side), INT8)
    their_x, their_weight = (
        resident(np.multiply(array, _INPUT_SCALE, dtype=peer_dtype), device)
        for array in (x.reshape(1, -1, height, width), weight.reshape(-1, channels, side, side))
    )
    step = functools.partial(torch.conv2d, their_x, their_weight, padding=side // 2, groups=batch)

    def quantise(y: torch.Tensor) -> torch.Tensor:
        return (y.reshape(shape).float() / _OUTPUT_SCALE).round().clamp(-128, 127).to(torch.int8)

    scales = {"x_scale": _INPUT_SCALE, "weight_scale": _INPUT_SCALE, "out_scale": _OUTPUT_SCALE}
    call = Call("batch_conv_bias", {"x": x, "weight": weight, "padding": side // 2, **scales})
    return Workload([call], [Way("torch", [step], quantise)], tolerance=1)
