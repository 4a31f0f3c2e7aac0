"""The calls that `make kernel-costs` counts, and the limits that it holds them to."""

from tests.sass.rows import Limits, Row, noise

BORDER = {"pad_width": ((0, 0), (0, 0), (3, 3), (3, 3)), "mode": "reflect"}

ROWS = [
    Row(
        "reflect pad 8x64x128x128 by 3",
        "pad",
        lambda dtype: {"x": noise((8, 64, 128, 128), dtype), **BORDER},
        float32=Limits(operations=1, waits=1, instructions=34, sectors=2.35, occupancy=50),
        float16=Limits(operations=1, waits=1, instructions=47, sectors=2.94, occupancy=50),
    ),
    Row(
        "reflect pad gradient",
        "pad_backward",
        lambda dtype: {"grad": noise((8, 64, 134, 134), dtype), **BORDER},
        float32=Limits(operations=1, waits=1, instructions=51, sectors=2.08, occupancy=62),
        float16=Limits(operations=1, waits=1, instructions=82, sectors=2.35, occupancy=50),
    ),
]
