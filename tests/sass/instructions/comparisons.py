"""Comparisons. Each joins its result with a further predicate, by AND, OR or XOR."""

import operator

import numpy as np

from tests.sass.instructions.rounding import read_float, read_halves, write_halves
from tests.sass.instructions.table import instruction, pick
from tests.sass.operands import F32, F64, TRUE, U32

_INTEGER_TESTS = {
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "EQ": operator.eq,
    "NE": operator.ne,
}
_FLOAT_TESTS = {  # Those that end in U are also true where either side is NaN.
    **_INTEGER_TESTS,
    "NE": lambda a, b: (a < b) | (a > b),
    "LTU": lambda a, b: ~(a >= b),
    "LEU": lambda a, b: ~(a > b),
    "GTU": lambda a, b: ~(a <= b),
    "GEU": lambda a, b: ~(a < b),
    "EQU": lambda a, b: ~((a < b) | (a > b)),
    "NEU": operator.ne,
    "NAN": lambda a, b: np.isnan(a) | np.isnan(b),
    "NUM": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
}
_JOINS = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
_FOR_FLOATS = " ".join([*_FLOAT_TESTS, *_JOINS])


def _joined(threads, modifiers, result, other):
    if other is TRUE and "AND" in modifiers:
        return result
    return pick(modifiers, _JOINS)(result, other.flags(threads))


def _write(threads, modifiers, other, first, first_result, second, second_result=None):
    """Unless it has a result of its own, the second target gets the opposite of the first."""
    joined = _joined(threads, modifiers, first_result, other)
    if second is not TRUE:
        result = ~first_result if second_result is None else second_result
        second.write(threads, _joined(threads, modifiers, result, other))
    first.write(threads, joined)


@instruction("ISETP", " ".join([*_INTEGER_TESTS, *_JOINS, "U32 EX"]))
def compare_integers(threads, modifiers, first, second, a, b, other, low_halves=None):
    """With EX these are the high halves of 64 bits, and the low ones decide a tie."""
    a, b = a.integer(threads, modifiers), b.integer(threads, modifiers)
    result = _INTEGER_TESTS[modifiers[0]](a, b)
    if low_halves:
        result = result ^ (a == b) & (result ^ low_halves.flags(threads))
    _write(threads, modifiers, other, first, result, second)


@instruction("FSETP", f"{_FOR_FLOATS} FTZ")
def compare_floats(threads, modifiers, first, second, a, b, other):
    a, b = read_float(threads, modifiers, a), read_float(threads, modifiers, b)
    _write(threads, modifiers, other, first, pick(modifiers, _FLOAT_TESTS)(a, b), second)


@instruction("FSET", f"{_FOR_FLOATS} FTZ BF")
def compare_floats_to_number(threads, modifiers, target, a, b, other):
    a, b = read_float(threads, modifiers, a), read_float(threads, modifiers, b)
    result = _joined(threads, modifiers, pick(modifiers, _FLOAT_TESTS)(a, b), other)
    target.write(threads, result.astype(F32) if "BF" in modifiers else -result.astype(U32))


@instruction("DSETP", f"{_FOR_FLOATS} MIN MAX")
def compare_doubles(threads, modifiers, first, second, a, b, other):
    a, b = a.double(threads), b.double(threads)
    if wins := pick(modifiers, {"MIN": operator.lt, "MAX": operator.gt}):
        # For fmin and fmax: whether to take `a`, and whether both are NaN.
        takes_a, both_nan = wins(a, b) | np.isnan(b), np.isnan(a) & np.isnan(b)
        _write(threads, modifiers, other, first, takes_a, second, both_nan)
    else:
        _write(threads, modifiers, other, first, pick(modifiers, _FLOAT_TESTS)(a, b), second)


def _compare_halves(threads, modifiers, a, b):
    a, b = read_halves(threads, modifiers, a), read_halves(threads, modifiers, b)
    return pick(modifiers, _FLOAT_TESTS)(a, b).T.copy()


@instruction("HSETP2", f"{_FOR_FLOATS} BF16_V2")
def compare_halves(threads, modifiers, first, second, a, b, other):
    low, high = _compare_halves(threads, modifiers, a, b)
    _write(threads, modifiers, other, first, low, second, high)


@instruction("HSET2", f"{_FOR_FLOATS} BF16_V2 BF")
def compare_halves_to_numbers(threads, modifiers, target, a, b, other):
    """True is 1.0 with BF, and otherwise all ones."""
    results = _joined(threads, modifiers, _compare_halves(threads, modifiers, a, b), other).T.copy()
    if "BF" in modifiers:
        write_halves(threads, modifiers, target, results.astype(F64))
    else:
        target.write(threads, (-results.astype(np.uint16)).view(U32).ravel())
