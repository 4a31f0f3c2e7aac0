"""The conversions in plain NumPy."""

import numpy as np

from opwire_kernels.convert.spec import Cast, Relayout
from opwire_kernels.tensors import FLOATS, Array


def cast(problem: Cast, x: Array) -> Array:
    if problem.is_copy:
        return x.copy()
    values = x.astype(np.float32)
    if not problem.is_plain:
        values = values * np.float32(problem.scale) + np.float32(problem.shift)
    dtype = problem.result.dtype
    if dtype in FLOATS:
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    whole: Array = np.rint(np.nan_to_num(values).astype(np.float64))
    return whole.clip(limits.min, limits.max).astype(dtype)


def relayout(problem: Relayout, x: Array) -> Array:
    return problem.target.from_nchw(problem.source.to_nchw(x))
