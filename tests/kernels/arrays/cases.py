"""Each operator's typical call, and a few of other kinds. The tests beside this try many more."""

import numpy as np

from opwire_kernels.operators import sample
from opwire_kernels.ops.arrays import OPERATORS
from opwire_kernels.tensors import BFLOAT16, FLOAT32, UINT8
from tests.support.cases import Case

_PIXELS = sample((2, 37, 70, 3), UINT8)
_OTHERS = {
    "getitem": {"x": _PIXELS, "key": np.s_[-1, None, 3:-2:2, ..., ::-1]},
    "permute_dims": {"x": _PIXELS, "axes": (2, 1, 0, 3)},
    "subtract": {"x1": sample(_PIXELS.shape, FLOAT32), "x2": sample((3,), FLOAT32)},
    "concat": {"arrays": [_PIXELS, _PIXELS[..., :1], _PIXELS[..., :0]], "axis": -1},
    "mean": {"x": sample((3, 300, 5), BFLOAT16), "axis": (0, 1), "keepdims": True},
    "argmax": {"x": _PIXELS},
    "one_hot": {"index": _PIXELS % 4, "classes": 3, "axis": 1, "dtype": "bool", "ignore": 3},
}

CASES = [
    *(Case(each.name, "typical", lambda each=each: next(each.probes())) for each in OPERATORS),
    *(Case(name, "other", arguments.copy) for name, arguments in _OTHERS.items()),
]
