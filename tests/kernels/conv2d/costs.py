"""The calls that `make kernel-costs` counts, and the limits that it holds them to."""

from tests.sass.rows import Limits, Row, noise


def layer(dtype, group_channels):
    weight = noise((64, group_channels, 3, 3), dtype)
    return {"x": noise((2, 64, 56, 56), dtype), "weight": weight, "padding": 1}


ROWS = [
    Row(
        "conv2d 3x3 2x64x56x56",
        "conv2d",
        lambda dtype: layer(dtype, 64),
        float32=Limits(operations=3, waits=1, instructions=713, sectors=10.14, occupancy=100),
        float16=Limits(operations=3, waits=1, instructions=1549, sectors=11.83, occupancy=100),
    ),
    Row(
        "conv2d depthwise 2x64x56x56",
        "conv2d",
        lambda dtype: layer(dtype, 1),
        float32=Limits(operations=1, waits=1, instructions=845, sectors=6.70, occupancy=100),
        float16=Limits(operations=1, waits=1, instructions=1771, sectors=9.10, occupancy=100),
    ),
]
