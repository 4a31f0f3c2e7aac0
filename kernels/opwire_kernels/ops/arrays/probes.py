"""A small, typical call of each array operator."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opwire_kernels.operators import sample
from opwire_kernels.tensors import FLOAT16, FLOAT32, INT32, INT64, UINT8

_SHAPE = (2, 3, 4, 5)
_ALONG_CHANNELS = ("sum", "mean", "max", "min", "argmax", "argmin", "softmax", "log_softmax")
_PARAMETERS: dict[str, dict[str, Any]] = {
    "reshape": {"shape": (2, 3, -1, 2)},
    "broadcast_to": {"shape": (2, *_SHAPE)},
    "permute_dims": {"axes": (0, 2, 3, 1)},
    "getitem": {"key": 1},
    "top_k": {"k": 2},
    "one_hot": {"classes": 3},
    **{name: {"axis": 1} for name in (*_ALONG_CHANNELS, "flip", "take", "concat", "stack")},
}


def of(name: str, inputs: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    dtypes = [INT32 if name.startswith("bitwise") else FLOAT32]
    if name == "permute_dims":  # Its transposing kernels are compiled for each width.
        dtypes += [UINT8, FLOAT16, INT64]
    for dtype in dtypes:
        first, second, third = (sample(_SHAPE, dtype, seed) for seed in range(3))
        tensors = {
            **dict.fromkeys(("x", "x1"), first),
            **dict.fromkeys(("x2", "min"), second),
            "max": third,
            "condition": third > 0,
            "arrays": [first, second],
            "index": sample(_SHAPE[1:], INT64) % 3,
            "indices": np.array([2, -1]) if name == "take" else sample(_SHAPE, INT64) % 5,
        }
        yield {**{each: tensors[each] for each in inputs}, **_PARAMETERS.get(name, {})}
