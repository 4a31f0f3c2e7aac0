"""The conversions in plain NumPy."""

import numpy as np

from opwire_kernels.ops.convert.spec import Cast, Relayout
from opwire_kernels.tensors import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOATS, UINT8, Array, DType


def cast(problem: Cast, x: Array) -> Array:
    if problem.is_copy:
        return x.copy()
    dtype = problem.result.dtype
    if x.dtype == BOOL:
        x = x.view(UINT8) != 0
    if not problem.is_plain:
        x = x.astype(FLOAT32) * np.float32(problem.scale) + np.float32(problem.shift)
    elif x.dtype in (FLOAT16, BFLOAT16) or dtype == BFLOAT16:
        x = x.astype(FLOAT32)
    if dtype in FLOATS or dtype == BOOL or np.can_cast(x.dtype, dtype):
        return x.astype(dtype, copy=False)
    return _round_floats(x, dtype) if x.dtype in FLOATS else _saturate_integers(x, dtype)


def _saturate_integers(x: Array, dtype: DType) -> Array:
    source, target = np.iinfo(x.dtype), np.iinfo(dtype)
    return x.clip(max(source.min, target.min), min(source.max, target.max)).astype(dtype)


def _round_floats(x: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    whole: Array = np.rint(x)
    whole[np.isnan(whole)] = 0
    # The float type may not hold limits.max exactly, but it holds limits.max + 1, a power of two.
    too_high = whole >= float(limits.max + 1)
    whole[too_high] = 0
    result = whole.clip(float(limits.min), None).astype(dtype)
    result[too_high] = limits.max
    return result


def relayout(problem: Relayout, x: Array) -> Array:
    return problem.target.from_nchw(problem.source.to_nchw(x))
