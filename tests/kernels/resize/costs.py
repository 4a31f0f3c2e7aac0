"""The calls that `make kernel-costs` counts, and the limits that it holds them to."""

from tests.sass.rows import Limits, Row, noise

FRAME = (1, 1080, 1920, 3)
SHRINK = {"size": 224, "mode": "linear", "layout": "NHWC"}

ROWS = [
    Row(
        "linear 2x64x128x128 to 192",
        "resize",
        lambda dtype: {"x": noise((2, 64, 128, 128), dtype), "size": 192, "mode": "linear"},
        float32=Limits(operations=1, waits=1, instructions=56, sectors=1.56, occupancy=50),
        float16=Limits(operations=1, waits=1, instructions=125, sectors=1.67, occupancy=50),
    ),
    Row(
        "cubic 2x64x128x128 to 192",
        "resize",
        lambda dtype: {"x": noise((2, 64, 128, 128), dtype), "size": 192, "mode": "cubic"},
        float32=Limits(operations=1, waits=1, instructions=75, sectors=2.32, occupancy=50),
        float16=Limits(operations=1, waits=1, instructions=172, sectors=2.43, occupancy=50),
    ),
    Row(
        "linear gradient",
        "resize_backward",
        lambda dtype: {
            "grad": noise((2, 64, 192, 192), dtype),
            "input_size": 128,
            "mode": "linear",
        },
        float32=Limits(operations=1, waits=1, instructions=52, sectors=1.82, occupancy=50),
        float16=Limits(operations=1, waits=1, instructions=113, sectors=1.96, occupancy=50),
    ),
    Row(
        "u8 NHWC linear 1080p to 224",
        "resize",
        lambda dtype: {"x": noise(FRAME, dtype), **SHRINK},
        uint8=Limits(operations=1, waits=1, instructions=60, sectors=0.65, occupancy=50),
    ),
    Row(
        "u8 NHWC linear 1080p to 224, antialias",
        "resize",
        lambda dtype: {"x": noise(FRAME, dtype), **SHRINK, "antialias": True},
        uint8=Limits(operations=1, waits=1, instructions=172, sectors=2.93, occupancy=50),
    ),
]
