"""Float formats, and rounding as the modifiers ask for it."""

import numpy as np

from opwire_kernels.tensors import BFLOAT16, FLOAT16
from tests.sass.instructions.table import pick
from tests.sass.operands import F32, F64, U32, U64

DIRECTIONS = {"RZ": 0, "RP": np.inf, "RM": -np.inf}  # Without one, rounding is to the nearest.


def flushed(value):
    """With zeros in place of subnormal numbers."""
    return np.where(np.abs(value) < np.finfo(value.dtype).tiny, value * 0, value)


def read_float(threads, modifiers, operand):
    value = operand.real(threads)
    return flushed(value) if "FTZ" in modifiers else value


def rounded(exact, dtype, modifiers=()):
    if dtype == BFLOAT16 and exact.dtype != F32:  # NumPy would round twice, by way of float32.
        cut = rounded(exact, F32, ["RZ"])
        exact = (cut.view(U32) | (np.abs(cut) < np.abs(exact))).view(F32)
    nearest = exact.astype(dtype)
    towards = pick(modifiers, DIRECTIONS)
    if towards is None:
        return nearest
    if towards == 0:
        wrong_side = np.abs(nearest) > np.abs(exact)
    else:
        wrong_side = nearest < exact if towards > 0 else nearest > exact
    return np.where(wrong_side, np.nextafter(nearest, np.array(towards, dtype)), nearest)


def sum_and_error(a, b):
    """Knuth's TwoSum: the rounded sum, and exactly what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def sticky_sum(a, b):
    """A sum whose last bit is set if it is inexact, so that a second rounding stays correct."""
    total, error = sum_and_error(a, b)
    inexact_and_even = (np.abs(error) > 0) & (total.view(U64) & 1 == 0)
    return np.where(inexact_and_even, np.nextafter(total, np.copysign(np.inf, error)), total)


def half_format(modifiers):
    return BFLOAT16 if "BF16_V2" in modifiers or "BF16" in modifiers else FLOAT16


def read_halves(threads, modifiers, operand):
    """[thread, low or high], as doubles."""
    return operand.halves(threads)[:, None].view(half_format(modifiers)).astype(F64)


def write_halves(threads, modifiers, target, values):
    target.write(threads, rounded(values, half_format(modifiers), modifiers).view(U32).ravel())
