"""Small calls that reach every padding kernel."""

import itertools
from collections.abc import Iterator
from typing import Any

from opwire_kernels.operators import sample
from opwire_kernels.tensors import FLOAT16, FLOAT32, FLOATS, INT64, UINT8

_PAD_WIDTH = ((0, 0), (1, 2), (2, 1))


def pad() -> Iterator[dict[str, Any]]:
    modes = ("constant", "reflect", "wrap")
    for dtype, mode in itertools.product((UINT8, FLOAT16, FLOAT32, INT64), modes):
        yield {"x": sample((2, 3, 37), dtype), "pad_width": _PAD_WIDTH, "mode": mode, "value": 7}


def pad_backward() -> Iterator[dict[str, Any]]:
    for dtype, mode in itertools.product(FLOATS, ("replicate", "reflect", "wrap")):
        yield {"grad": sample((2, 7, 40), dtype), "pad_width": _PAD_WIDTH, "mode": mode}
