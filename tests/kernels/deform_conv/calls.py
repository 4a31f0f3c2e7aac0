"""Builds the arguments of the three operators from one description."""

import numpy as np

from opwire_kernels.operators import sample
from opwire_kernels.tensors import FLOAT32
from opwire_kernels.window import check_window

FORWARD = "deform_conv2d"
DATA = "deform_conv2d_backward_data"
FILTER = "deform_conv2d_backward_filter"
OPERATORS = (FORWARD, DATA, FILTER)

_LEFT_OUT = {FORWARD: {"grad"}, DATA: {"bias"}, FILTER: {"bias", "weight"}}


def layer(
    shape=(2, 4, 5, 6),
    out_channels=6,
    *,
    size=(3, 3),
    groups=1,
    deformable_groups=1,
    dtype=FLOAT32,
    stride=1,
    padding=1,
    dilation=1,
    flip=False,
):
    """Random tensors for every argument, with offsets of a pixel or two."""
    batch, channels, *image = shape
    window = check_window(tuple(image), size, stride, padding, dilation)
    taps = deformable_groups * window.taps
    return {
        "x": sample(shape, dtype),
        "weight": sample((out_channels, channels // groups, *size), dtype, seed=1),
        "offset": (1.5 * sample((batch, 2 * taps, *window.output), FLOAT32, seed=2)).astype(dtype),
        "mask": sample((batch, taps, *window.output), dtype, seed=3),
        "bias": sample((out_channels,), dtype, seed=4),
        "grad": sample((batch, out_channels, *window.output), dtype, seed=5),
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "flip": flip,
    }


def plain_layer(shape, out_channels=1, **options):
    """Ones everywhere, but no offset and no bias."""
    tensors = layer(shape, out_channels, **options)
    ones = {name: np.ones_like(tensors[name]) for name in ("x", "weight", "mask", "grad")}
    return {**tensors, **ones, "offset": np.zeros_like(tensors["offset"]), "bias": None}


def call(operator, tensors):
    """The part of a layer that an operator takes."""
    taken = {name: value for name, value in tensors.items() if name not in _LEFT_OUT[operator]}
    return {"weight_shape": tensors["weight"].shape, **taken} if operator == FILTER else taken
