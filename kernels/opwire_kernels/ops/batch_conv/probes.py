"""Small calls that reach every batch convolution kernel."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opwire_kernels.checks import Pair
from opwire_kernels.layouts import LAYOUTS
from opwire_kernels.operators import sample
from opwire_kernels.ops.batch_conv.spec import check
from opwire_kernels.tensors import FLOAT32, INT8, INT16, DType, Shape, TensorSpec


def call(
    dtype: DType,
    image: Shape,
    filters: int,
    filter_size: Pair,
    *,
    groups: int = 1,
    bias: str | None = "channel",
    z: bool = False,
    per_channel: bool = False,
    **parameters: Any,
) -> dict[str, Any]:
    """Arguments for an (N, C, H, W) image, scaled so that few results saturate.

    `bias` is "channel", "element" or None. `per_channel` varies an int8 call's `weight_scale`.
    """
    layout = LAYOUTS[parameters.get("layout", "NCHW")]
    batch, channels = image[:2]
    x = sample(layout.shape(*image), dtype)
    weight = sample((batch, *layout.shape(filters, channels // groups, *filter_size)), dtype)
    shrink = 1 / math.sqrt(weight[0, 0].size)
    if dtype == INT8:
        spread = np.linspace(0.3, 1.5, filters) if per_channel else 1
        scales = {"x_scale": 0.031, "weight_scale": 0.013 * shrink * spread, "z_scale": 0.017}
        parameters = {**scales, "out_scale": 0.057, **parameters}
    else:
        weight *= np.float32(shrink)
    problem = check(TensorSpec.of(x), TensorSpec.of(weight), None, None, **parameters)
    arguments = {"x": x, "weight": weight, **parameters}
    if bias:
        shape = {"channel": (filters,), "element": problem.result.shape}[bias]
        values = sample(shape, INT16 if dtype == INT8 else dtype, seed=1)
        arguments["bias"] = values.astype(problem.sum_dtype)
    if z:
        arguments["z"] = sample(problem.result.shape, dtype, seed=2)
    return arguments


def calls() -> Iterator[dict[str, Any]]:
    for dtype, layout in ((INT8, "NCHW4"), (INT8, "NCHW"), (FLOAT32, "NCHW")):
        # Deep enough to reach every lane of a tensor core's operands.
        yield call(dtype, (2, 68, 6, 6), 36, (1, 1), layout=layout, z=True, activation="h_swish")
        yield call(dtype, (2, 8, 7, 5), 8, (3, 2), layout=layout, padding=1, bias="element")
        yield call(
            dtype, (1, 16, 9, 9), 4, (8, 8), layout=layout, groups=4, bias=None, activation="relu"
        )
        yield call(
            dtype, (2, 8, 2, 2), 12, (1, 1), layout=layout, per_channel=True, activation="silu"
        )
    yield call(INT8, (1, 4, 5, 5), 8, (3, 3), flip=True, activation="sigmoid")
    yield call(INT8, (1, 4, 3, 30), 8, (2, 31), padding=1)  # Too long for a SmallWindow.
