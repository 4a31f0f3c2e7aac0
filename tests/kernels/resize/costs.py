"""The calls that `make kernel-costs` counts, and the limits that it holds them to."""

from tests.sass.rows import Limits, Row, noise

FRAME = (1, 1080, 1920, 3)
SHRINK = {"size": 224, "mode": "linear", "layout": "NHWC"}

ROWS = [
    Row(
        "linear 2x64x128x128 to 192",
        "resize",
        lambda dtype: {"x": noise((2, 64, 128, 128), dtype), "size": 192, "mode": "linear"},
        float32=Limits(operations=3, waits=1, instructions=114, sectors=2.13, occupancy=62),
        float16=Limits(operations=3, waits=1, instructions=215, sectors=2.44, occupancy=62),
    ),
    Row(
        "cubic 2x64x128x128 to 192",
        "resize",
        lambda dtype: {"x": noise((2, 64, 128, 128), dtype), "size": 192, "mode": "cubic"},
        float32=Limits(operations=3, waits=1, instructions=146, sectors=3.28, occupancy=62),
        float16=Limits(operations=3, waits=1, instructions=277, sectors=3.60, occupancy=62),
    ),
    Row(
        "linear gradient",
        "resize_backward",
        lambda dtype: {
            "grad": noise((2, 64, 192, 192), dtype),
            "input_size": 128,
            "mode": "linear",
        },
        float32=Limits(operations=3, waits=1, instructions=91, sectors=2.03, occupancy=62),
        float16=Limits(operations=3, waits=1, instructions=164, sectors=2.29, occupancy=62),
    ),
    Row(
        "u8 NHWC linear 1080p to 224",
        "resize",
        lambda dtype: {"x": noise(FRAME, dtype), **SHRINK},
        uint8=Limits(operations=3, waits=1, instructions=85, sectors=0.56, occupancy=50),
    ),
    Row(
        "u8 NHWC linear 1080p to 224, antialias",
        "resize",
        lambda dtype: {"x": noise(FRAME, dtype), **SHRINK, "antialias": True},
        uint8=Limits(operations=3, waits=1, instructions=255, sectors=2.51, occupancy=50),
    ),
]
