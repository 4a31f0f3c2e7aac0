"""Matrix products in plain NumPy: floats in float64, and integers in int64, which wraps."""

import numpy as np

from opwire_kernels.ops.matmul.spec import Matmul
from opwire_kernels.tensors import BOOL, FLOAT64, FLOATS, INT64, UINT8, Array


def multiply(problem: Matmul, x1: Array, x2: Array) -> Array:
    wide = FLOAT64 if problem.dtype in FLOATS else INT64
    a, b = ((x.view(UINT8) != 0 if x.dtype == BOOL else x).astype(wide) for x in (x1, x2))
    return np.asarray(a @ b).astype(problem.dtype)
