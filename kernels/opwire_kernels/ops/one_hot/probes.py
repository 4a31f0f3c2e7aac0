"""Small calls that reach every one-hot kernel."""

import itertools
from collections.abc import Iterator
from typing import Any

from opwire_kernels.operators import sample
from opwire_kernels.ops.one_hot.spec import INDEX_DTYPES
from opwire_kernels.tensors import FLOAT16, FLOAT32, INT64, UINT8


def get() -> Iterator[dict[str, Any]]:
    widths = (UINT8, FLOAT16, FLOAT32, INT64)
    for dtype, index_dtype, inner in itertools.product(widths, INDEX_DTYPES, (7, 32)):
        index = sample((3, inner), index_dtype) % 5
        yield {"x": sample((3, 5, inner), dtype), "index": index, "axis": 1}


def set_() -> Iterator[dict[str, Any]]:
    for call in get():
        outer, _, inner = call["x"].shape
        yield {**call, "values": sample((outer, 1, inner), call["x"].dtype)}
