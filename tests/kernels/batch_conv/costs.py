"""The calls that `make kernel-costs` counts, and the limits that it holds them to."""

from tests.sass.rows import Limits, Row, noise


def convolution(dtype, side):
    return {
        "x": noise((32, 64, 56, 56), dtype),
        "weight": noise((32, 64, 64, side, side), dtype),
        "padding": side // 2,
        "x_scale": 2**-7,
        "weight_scale": 2**-7,
        "out_scale": 0.25,
    }


ROWS = [
    Row(
        "int8 conv 1x1 32x64x56x56",
        "batch_conv_bias",
        lambda dtype: convolution(dtype, side=1),
        int8=Limits(operations=1, waits=1, instructions=163, sectors=1.24, occupancy=50),
    ),
    Row(
        "int8 conv 3x3 32x64x56x56",
        "batch_conv_bias",
        lambda dtype: convolution(dtype, side=3),
        int8=Limits(operations=2, waits=1, instructions=410, sectors=8.64, occupancy=50),
    ),
]
