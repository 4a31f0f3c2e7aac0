"""The calls that `make kernel-costs` counts, and the limits that it holds them to."""

from tests.sass.rows import Limits, Row, noise

SMALL, LARGE = (2, 64, 56, 56), (8, 256, 64, 64)


def sampling(shape, dtype):
    """A 3x3 filter with a mask, 8 deformable groups, and offsets of up to two pixels."""
    images, _, height, width = shape
    return {
        "x": noise(shape, dtype),
        "offset": 2 * noise((images, 2 * 8 * 9, height, width), dtype),
        "mask": abs(noise((images, 8 * 9, height, width), dtype)),
        "padding": 1,
    }


def forward(shape, dtype):
    return {**sampling(shape, dtype), "weight": noise((shape[1], shape[1], 3, 3), dtype)}


def data_gradient(shape, dtype):
    return {**forward(shape, dtype), "grad": noise(shape, dtype)}


def filter_gradient(shape, dtype):
    weight_shape = (shape[1], shape[1], 3, 3)
    return {**sampling(shape, dtype), "grad": noise(shape, dtype), "weight_shape": weight_shape}


ROWS = [
    Row(
        "deform forward 2x64x56x56",
        "deform_conv2d",
        lambda dtype: forward(SMALL, dtype),
        float32=Limits(operations=5, waits=1, instructions=274, sectors=8.86, occupancy=75),
        float16=Limits(operations=5, waits=1, instructions=538, sectors=15.43, occupancy=75),
    ),
    Row(
        "deform data gradient 2x64x56x56",
        "deform_conv2d_backward_data",
        lambda dtype: data_gradient(SMALL, dtype),
        float32=Limits(operations=7, waits=1, instructions=314, sectors=8.78, occupancy=50),
        float16=Limits(operations=7, waits=1, instructions=651, sectors=15.80, occupancy=50),
    ),
    Row(
        "deform filter gradient 2x64x56x56",
        "deform_conv2d_backward_filter",
        lambda dtype: filter_gradient(SMALL, dtype),
        float32=Limits(operations=6, waits=1, instructions=273, sectors=8.87, occupancy=75),
        float16=Limits(operations=6, waits=1, instructions=536, sectors=15.29, occupancy=75),
    ),
    Row(
        "deform forward 8x256x64x64",
        "deform_conv2d",
        lambda dtype: forward(LARGE, dtype),
        float32=Limits(operations=9, waits=1, instructions=317, sectors=16.09, occupancy=75),
        float16=Limits(operations=5, waits=1, instructions=607, sectors=16.23, occupancy=75),
    ),
    Row(
        "deform data gradient 8x256x64x64",
        "deform_conv2d_backward_data",
        lambda dtype: data_gradient(LARGE, dtype),
        float32=Limits(operations=13, waits=1, instructions=547, sectors=17.54, occupancy=50),
        float16=Limits(operations=13, waits=1, instructions=1133, sectors=26.73, occupancy=50),
    ),
    Row(
        "deform filter gradient 8x256x64x64",
        "deform_conv2d_backward_filter",
        lambda dtype: filter_gradient(LARGE, dtype),
        float32=Limits(operations=10, waits=1, instructions=316, sectors=16.11, occupancy=75),
        float16=Limits(operations=6, waits=1, instructions=605, sectors=15.96, occupancy=75),
    ),
]
