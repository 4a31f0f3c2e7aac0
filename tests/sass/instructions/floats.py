"""Arithmetic on floats, doubles and pairs of halves."""

import numpy as np

from tests.sass.instructions.integers import select
from tests.sass.instructions.rounding import (
    DIRECTIONS,
    flushed,
    read_float,
    read_halves,
    rounded,
    sticky_sum,
    sum_and_error,
    write_halves,
)
from tests.sass.instructions.table import instruction, pick
from tests.sass.operands import F32, F64, U32, U64, ZERO, join

_SCALES = {"D8": 1 / 8, "D4": 1 / 4, "D2": 1 / 2, "M2": 2, "M4": 4, "M8": 8}
_FUNCTIONS = {
    "RCP": np.reciprocal,
    "RSQ": lambda x: 1 / np.sqrt(x),
    "SQRT": np.sqrt,
    "EX2": np.exp2,
    "LG2": np.log2,
    "TANH": np.tanh,
    "SIN": lambda turns: np.sin(2 * np.pi * turns),
    "COS": lambda turns: np.cos(2 * np.pi * turns),
}


def _limited(value, modifiers):
    if "SAT" in modifiers:
        return np.fmin(np.fmax(value, 0), 1)
    return np.maximum(value, 0) if "RELU" in modifiers else value


def _write_rounded(threads, modifiers, target, exact):
    result = _limited(rounded(exact, F32, modifiers), modifiers)
    target.write(threads, flushed(result) if "FTZ" in modifiers else result)


@instruction("FADD", "FTZ SAT RZ RP RM")
def add(threads, modifiers, target, a, b):
    a, b = read_float(threads, modifiers, a), read_float(threads, modifiers, b)
    if modifiers:
        _write_rounded(threads, modifiers, target, sticky_sum(a.astype(F64), b.astype(F64)))
    else:
        target.write(threads, a + b)


@instruction("FMUL", " ".join(["FTZ SAT RZ RP RM", *_SCALES]))
def multiply(threads, modifiers, target, a, b):
    a, b = read_float(threads, modifiers, a), read_float(threads, modifiers, b)
    if modifiers:
        _write_rounded(threads, modifiers, target, a.astype(F64) * b * pick(modifiers, _SCALES, 1))
    else:
        target.write(threads, a * b)


@instruction("FFMA", "FTZ SAT RZ RP RM")
def multiply_add(threads, modifiers, target, a, b, c):
    a, b, c = (read_float(threads, modifiers, operand) for operand in (a, b, c))
    product = np.multiply(a, b, dtype=F64)  # Exact.
    total = product + c
    if pick(modifiers, DIRECTIONS) is not None:
        total = sticky_sum(product, c.astype(F64))
    else:  # A second rounding can only go wrong from halfway between two floats.
        (ties,) = (total.view(U64).astype(U32) << 3 == 1 << 31).nonzero()
        if len(ties):
            product, c = np.broadcast_arrays(product, c)
            total[ties] = sticky_sum(product[ties], c[ties].astype(F64))
    _write_rounded(threads, modifiers, target, total)


@instruction("FSEL", "FTZ")
def select_float(threads, modifiers, target, a, b, condition):
    a, b = (read_float(threads, modifiers, operand).view(U32) for operand in (a, b))
    target.write(threads, select(condition.flags(threads), a, b))


def _extreme(modifiers, a, b, wants_least):
    """A number wins over a NaN, unless the modifier NAN is there."""
    least, greatest = (np.minimum, np.maximum) if "NAN" in modifiers else (np.fmin, np.fmax)
    first_is_less = np.signbit(a)  # Of equal values: -0 counts as less than +0.
    tie = np.where(first_is_less == wants_least, a, b)
    return np.where(a == b, tie, np.where(wants_least, least(a, b), greatest(a, b)))


@instruction("FMNMX", "NAN FTZ")
def least_or_greatest(threads, modifiers, target, a, b, wants_least):
    a, b = read_float(threads, modifiers, a), read_float(threads, modifiers, b)
    target.write(threads, _extreme(modifiers, a, b, wants_least.flags(threads)))


@instruction("MUFU", " ".join([*_FUNCTIONS, "RCP64H RSQ64H"]))
def special_function(threads, modifiers, target, a):
    """Correctly rounded here, where a GPU may be off in the last bits."""
    (name,) = modifiers
    if name.endswith("64H"):  # From the high half of a double to the high half of the result.
        value = join(ZERO.bits(threads), a.real(threads).view(U32)).view(F64)
        target.write(threads, _FUNCTIONS[name[:3]](value).view(U64) >> 32)
    else:
        value = flushed(a.real(threads)).astype(F64)
        target.write(threads, flushed(_FUNCTIONS[name](value).astype(F32)))


@instruction("FCHK")
def check_division(threads, modifiers, needs_slow_path, a, b):
    """NVIDIA's rule is not published. This one prefers the slow path, which is always right."""
    a, b = ((operand.bits(threads) >> 23 & 0xFF).astype(int) - 127 for operand in (a, b))
    needs_slow_path.write(threads, np.maximum(np.maximum(abs(a), abs(b)), abs(a - b)) > 100)


def _product_and_error(a, b):
    """Dekker's method: the rounded product, and what the rounding lost."""

    def split(value):
        scaled = value * (2**27 + 1)
        high = scaled - (scaled - value)
        return high, value - high

    product, (a_high, a_low), (b_high, b_low) = a * b, split(a), split(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


@instruction("DADD")
def add_doubles(threads, modifiers, target, a, b):
    target.write_pair(threads, a.double(threads) + b.double(threads))


@instruction("DMUL", "RZ RP RM")
def multiply_doubles(threads, modifiers, target, a, b):
    a, b = a.double(threads), b.double(threads)
    if not modifiers:
        target.write_pair(threads, a * b)
        return
    # Rounding in one direction needs only the sign of the error, which a long double has room for.
    (a, a_exponent), (b, b_exponent) = np.frexp(a), np.frexp(b)
    product, error = _product_and_error(a, b)
    nudged = product.astype(np.longdouble) + np.sign(np.nan_to_num(error)) * 2.0**-60
    target.write_pair(threads, rounded(np.ldexp(nudged, a_exponent + b_exponent), F64, modifiers))


@instruction("DFMA")
def multiply_add_doubles(threads, modifiers, target, a, b, c):
    product, product_error = _product_and_error(a.double(threads), b.double(threads))
    total, sum_error = sum_and_error(product, c.double(threads))
    error = sticky_sum(sum_error, product_error)
    target.write_pair(threads, np.where(np.isfinite(error) & (error != 0), total + error, total))


@instruction("HADD2", "F32 BF16_V2 SAT")
def add_halves(threads, modifiers, target, a, b):
    if "F32" in modifiers:  # Only the low halves, to a float: this is how a half is widened.
        a, b = (x.halves(threads).astype(np.uint16).view(np.float16).astype(F32) for x in (a, b))
        target.write(threads, _limited(a + b, modifiers))
    else:
        total = sticky_sum(read_halves(threads, modifiers, a), read_halves(threads, modifiers, b))
        write_halves(threads, modifiers, target, _limited(total, modifiers))


@instruction("HMUL2", "BF16_V2 SAT")
def multiply_halves(threads, modifiers, target, a, b):
    product = read_halves(threads, modifiers, a) * read_halves(threads, modifiers, b)
    write_halves(threads, modifiers, target, _limited(product, modifiers))


@instruction("HFMA2", "MMA BF16_V2 SAT RELU")
def multiply_add_halves(threads, modifiers, target, a, b, c):
    """MMA only says which unit does the work."""
    a, b, c = (read_halves(threads, modifiers, operand) for operand in (a, b, c))
    write_halves(threads, modifiers, target, _limited(sticky_sum(a * b, c), modifiers))


@instruction("HMNMX2", "BF16_V2 NAN")
def least_or_greatest_halves(threads, modifiers, target, a, b, wants_least):
    a, b = read_halves(threads, modifiers, a), read_halves(threads, modifiers, b)
    result = _extreme(modifiers, a, b, wants_least.flags(threads)[:, None])
    write_halves(threads, modifiers, target, result)
