"""Converts the value that fills a constant border."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from opwire_kernels.errors import RejectedError
from opwire_kernels.tensors import BOOL, FLOATS, DType, as_bits


def fill_bits(value: float, dtype: DType) -> int:
    """The bit pattern of `value` as an element of `dtype`."""
    number = _nearest_float(value, dtype) if dtype in FLOATS else _exact_integer(value, dtype)
    return int(as_bits(np.array(number, dtype)))


def _exact_integer(value: float, dtype: DType) -> int:
    lowest, highest = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not lowest <= value <= highest or value != int(value):
        raise RejectedError(
            f"value is {value}; it must be a whole number from {lowest} to {highest}, "
            f"since x has dtype {dtype}"
        )
    return int(value)


def _nearest_float(value: float, dtype: DType) -> float:
    """Rounds once. NumPy would take an int through float64, and a bfloat16 through float32."""
    if abs(value) >= 2**1024 - 2**970:  # An int that float64 would round to infinity.
        return math.inf if value > 0 else -math.inf
    if value == 0 or not math.isfinite(value):
        return value
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    exponent = max(math.frexp(value)[1] - 1, int(limits.minexp))
    spacing = Fraction(2) ** (exponent - int(limits.nmant))
    magnitude = round(abs(Fraction(value)) / spacing) * spacing
    return math.copysign(magnitude if magnitude <= float(limits.max) else math.inf, value)
