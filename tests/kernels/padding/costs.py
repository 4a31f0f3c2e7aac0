"""The calls that `make kernel-costs` counts, and the limits that it holds them to."""

from tests.sass.rows import Limits, Row, noise

BORDER = {"pad_width": ((0, 0), (0, 0), (3, 3), (3, 3)), "mode": "reflect"}

ROWS = [
    Row(
        "reflect pad 8x64x128x128 by 3",
        "pad",
        lambda dtype: {"x": noise((8, 64, 128, 128), dtype), **BORDER},
        float32=Limits(operations=1, waits=1, instructions=83, sectors=1.83, occupancy=100),
        float16=Limits(operations=1, waits=1, instructions=106, sectors=2.40, occupancy=100),
    ),
    Row(
        "reflect pad gradient",
        "pad_backward",
        lambda dtype: {"grad": noise((8, 64, 134, 134), dtype), **BORDER},
        float32=Limits(operations=1, waits=1, instructions=130, sectors=1.69, occupancy=75),
        float16=Limits(operations=1, waits=1, instructions=180, sectors=1.88, occupancy=75),
    ),
]
