"""The calls that `make kernel-costs` counts, and the limits that it holds them to."""

from tests.sass.rows import Limits, Row, noise

FRAME = (1, 1080, 1920, 3)

ROWS = [
    Row(
        "u8 relayout NHWC to NCHW 1080p",
        "relayout",
        lambda dtype: {"x": noise(FRAME, dtype), "source": "NHWC", "target": "NCHW"},
        uint8=Limits(operations=1, waits=1, instructions=45, sectors=1.02, occupancy=75),
    ),
    Row(
        "cast u8 to f16 1080p",
        "cast",
        lambda dtype: {"x": noise(FRAME, dtype), "dtype": "float16", "scale": 1 / 255},
        uint8=Limits(operations=1, waits=1, instructions=33, sectors=1.00, occupancy=100),
    ),
]
