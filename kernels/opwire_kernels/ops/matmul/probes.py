"""Small calls that reach every kernel of matmul."""

from collections.abc import Iterator
from typing import Any

from opwire_kernels.operators import sample
from opwire_kernels.tensors import ALL_DTYPES, FLOAT32, UINT8


def calls() -> Iterator[dict[str, Any]]:
    # Large enough for the CPU to look for denormal values.
    yield {"x1": sample((176, 192), FLOAT32), "x2": sample((192, 184), FLOAT32)}
    yield {"x1": sample((5, 7), UINT8), "x2": sample((7,), FLOAT32)}
    for dtype in ALL_DTYPES:
        yield {"x1": sample((2, 1, 3, 4), dtype), "x2": sample((3, 4, 5), dtype)}
