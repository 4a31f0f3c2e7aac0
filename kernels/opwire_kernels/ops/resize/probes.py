"""Small calls that reach every resize kernel."""

import itertools
from collections.abc import Iterator
from typing import Any

from opwire_kernels.operators import sample
from opwire_kernels.ops.resize.spec import DTYPES, MODES
from opwire_kernels.tensors import FLOAT32, UINT8

_FILTERS: list[dict[str, Any]] = [
    *({"mode": mode} for mode in MODES),
    {"mode": "linear", "antialias": True},
    {"mode": "cubic", "antialias": True},
    {"mode": "cubic", "align_corners": True},
]


def forward() -> Iterator[dict[str, Any]]:
    for dtype, channels in itertools.product(DTYPES, (3, 16)):
        x = sample((1, 11, 13, channels), dtype)
        yield {"x": x, "size": (14, 9), "layout": "NHWC"}
        yield {"x": x, "size": (4, 3), "layout": "NHWC", "mode": "cubic", "antialias": True}
    for pixel_bytes, width in itertools.product((1, 2, 4, 8, 16), (7, 16)):
        x = sample((1, 3, 5, pixel_bytes), UINT8)
        yield {"x": x, "size": (4, width), "layout": "NHWC", "mode": "nearest"}
    for options in _FILTERS:
        yield {"x": sample((1, 2, 9, 5), FLOAT32), "size": (4, 12), **options}


def backward() -> Iterator[dict[str, Any]]:
    for options in _FILTERS:
        yield {"grad": sample((1, 2, 4, 12), FLOAT32), "input_size": (9, 5), **options}
    yield {"grad": sample((1, 2, 3, 300), FLOAT32), "input_size": 2}
