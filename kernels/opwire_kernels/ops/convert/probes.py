"""Small calls that reach every conversion kernel."""

import itertools
from collections.abc import Iterator
from typing import Any

from opwire_kernels.operators import sample
from opwire_kernels.ops.convert.spec import COMMON_DTYPES
from opwire_kernels.tensors import ALL_DTYPES, FLOAT16, FLOAT32, FLOAT64, INT64, UINT8


def cast() -> Iterator[dict[str, Any]]:
    for source, target in itertools.product(COMMON_DTYPES, repeat=2):
        yield {"x": sample((53,), source), "dtype": target.name, "scale": 1.7, "shift": 0.3}
    for dtype in ALL_DTYPES:
        yield {"x": sample((53,), dtype), "dtype": "int64"}
        yield {"x": sample((53,), FLOAT64), "dtype": dtype.name, "scale": 170.0, "shift": 0.3}


def relayout() -> Iterator[dict[str, Any]]:
    for dtype in (UINT8, FLOAT16, FLOAT32, INT64):
        for shape in ((2, 3, 8, 16), (2, 5, 7, 9), (2, 2, 1, 3)):
            yield {"x": sample(shape, dtype), "source": "NCHW", "target": "NHWC"}
        for shape in ((2, 8, 16, 3), (2, 7, 9, 5)):
            yield {"x": sample(shape, dtype), "source": "NHWC", "target": "NCHW"}
        yield {"x": sample((2, 2, 3, 5, 4), dtype), "source": "NCHW4", "target": "NHWCD4"}
    yield {"x": sample((2, 3, 5, 8), FLOAT32), "source": "NHWC", "target": "NCHW4"}
    yield {"x": sample((2, 2, 3, 5, 4), FLOAT32), "source": "NCHW4", "target": "NHWC"}
