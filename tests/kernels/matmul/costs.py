"""The calls that `make kernel-costs` counts, and the limits that it holds them to."""

from tests.sass.rows import Limits, Row, noise


def square(dtype):
    return {"x1": noise((256, 256), dtype), "x2": noise((256, 256), dtype)}


# Floats are left out: cuBLAS does all their work, and is not counted.
ROWS = [
    Row(
        "matmul 256x256x256, int8",
        "matmul",
        square,
        int8=Limits(operations=3, waits=1, instructions=12976, sectors=179.0, occupancy=75),
    ),
]
