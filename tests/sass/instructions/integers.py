"""Moves, and integer arithmetic."""

import functools
import operator

import numpy as np

from tests.sass.errors import SassError
from tests.sass.instructions.table import instruction, pick
from tests.sass.operands import I32, I64, U32, U64, ZERO

_ONE = np.ones(1, U32)
_PACKED = {"16x2": np.uint16, "U16x2": np.uint16, "S16x2": np.int16}
_ELEMENTS = {"S8": np.int8, "U8": np.uint8, "S16": np.int16, "U16": np.uint16}


@instruction("MOV R2UR")
def move(threads, modifiers, target, source):
    target.write(threads, source.unsigned(threads))


@instruction("S2R S2UR")
def read_special_register(threads, modifiers, target, name):
    if name.startswith(("SR_TID.", "SR_CTAID.")):
        value = threads[name]
    elif name == "SR_LANEID":
        value = threads.lanes
    elif name == "SR_LTMASK":
        value = (1 << threads.lanes) - 1
    elif name == "SR_CgaCtaId":  # The block's place in its cluster, and there are no clusters.
        value = ZERO.bits(threads)
    else:
        raise SassError(f"unknown operand {name}")
    target.write(threads, value)


@instruction("CS2R")
def clear_pair(threads, modifiers, target, name):
    if name != "SRZ":
        raise SassError(f"unknown operand {name}")
    target.write_pair(threads, ZERO.pair(threads))


def select(flags, chosen, other):
    if len(flags) == 1:
        return chosen if flags[0] else other
    return other ^ (chosen ^ other) * flags  # Quicker than np.where, which branches.


@instruction("SEL")
def select_integer(threads, modifiers, target, a, b, condition):
    flags = condition.flags(threads)
    target.write(threads, select(flags, a.unsigned(threads), b.unsigned(threads)))


def _terms(bits, sign):
    """An operand as the adder gets it: -x is ~x + 1, and both additions may carry."""
    if not sign:
        return [bits]
    return [~bits, _ONE] if sign == "-" else [~bits]


def _add(threads, target, carries_out, carries_in, terms, operands):
    for operand in operands:
        if operand is not ZERO:
            terms += _terms(operand.bits(threads), operand.sign)
    terms += [carry.flags(threads) for carry in carries_in]
    total, overflows = terms[0] if terms else ZERO.bits(threads), []
    if total.dtype == bool:
        total = total.astype(U32)
    for term in terms[1:]:
        before, total = total, total + term
        if carries_out:
            overflows.append(total < before)
    target.write(threads, total)
    if len(carries_out) == len(overflows) == 1:
        carries_out[0].write(threads, overflows[0])
    elif carries_out:  # Three terms can carry twice.
        carried = sum(overflows, ZERO.bits(threads))
        for number, carry in enumerate(carries_out):
            carry.write(threads, carried > number)


@instruction("IADD3", "X", carries=True)
def add_three(threads, modifiers, target, carries_out, carries_in, a, b, c):
    _add(threads, target, carries_out, carries_in, [], (a, b, c))


@instruction("VIADD", "16x2")
def add_two(threads, modifiers, target, a, b):
    a, b = _elements(threads, modifiers, a, b)
    target.write(threads, (a + b).view(U32).ravel())


@instruction("IMAD", "MOV IADD SHL U32 X WIDE HI", carries=True)
def multiply_add(threads, modifiers, target, carries_out, carries_in, a, b, c):
    """MOV, IADD and SHL only say what the compiler uses it for."""
    if "WIDE" not in modifiers and "HI" not in modifiers:
        terms = [] if a is ZERO else [a.unsigned(threads) * b.unsigned(threads)]
        _add(threads, target, carries_out, carries_in, terms, (c,))
        return
    a, b = a.integer(threads, modifiers), b.integer(threads, modifiers)
    total = product = np.multiply(a, b, dtype=I64).view(U64)
    if c is not ZERO:
        total = total + c.pair(threads)
    overflow = total < product if carries_out else None
    for carry in carries_in:
        before, total = total, total + carry.flags(threads)
        overflow = overflow | (total < before) if carries_out else None
    if "HI" in modifiers:
        target.write(threads, total >> 32)
    else:
        target.write_pair(threads, total)
    for carry in carries_out:
        carry.write(threads, overflow)


@instruction("LEA", "HI X SX32", carries=True)
def shift_add(threads, modifiers, target, carries_out, carries_in, a, b, *rest):
    """(a << shift) + b. With HI, `a` is the low half of 64 bits, and the high half is added."""
    low, shift = a.bits(threads), rest[-1].value
    if "SX32" in modifiers:
        shifted = (low.view(I32) >> 32 - shift).view(U32)
    elif "HI" in modifiers:
        shifted = rest[0].bits(threads) << shift | low >> 32 - shift
    else:
        shifted = low << shift
    _add(threads, target, carries_out, carries_in, _terms(shifted, a.sign), (b,))


@instruction("IABS")
def absolute(threads, modifiers, target, a):
    target.write(threads, np.abs(a.signed(threads)))


@instruction("VABSDIFF", "U32")
def add_distance(threads, modifiers, target, a, b, c):
    a, b = a.integer(threads, modifiers), b.integer(threads, modifiers)
    target.write(threads, (np.maximum(a, b) - np.minimum(a, b)).view(U32) + c.unsigned(threads))


def _elements(threads, modifiers, *operands):
    """Each operand as [thread, element]: one integer of 32 bits, or two of 16."""
    dtype = pick(modifiers, _PACKED, U32 if "U32" in modifiers else I32)
    return [operand.unsigned(threads)[:, None].view(dtype) for operand in operands]


def _write_extreme(threads, modifiers, target, values, wants_least):
    least = wants_least.flags(threads)
    if len(least) == 1:
        result = functools.reduce(np.minimum if least[0] else np.maximum, values)
    else:
        low, high = (functools.reduce(extreme, values) for extreme in (np.minimum, np.maximum))
        result = np.where(least[:, None], low, high)
    if "RELU" in modifiers:
        result = np.maximum(result, 0)
    target.write(threads, result.view(U32).ravel())


@instruction("VIMNMX VIMNMX3", "U32 U16x2 S16x2 RELU")
def least_or_greatest(threads, modifiers, target, *operands):
    *values, wants_least = operands
    _write_extreme(threads, modifiers, target, _elements(threads, modifiers, *values), wants_least)


@instruction("VIADDMNMX", "U32 U16x2 S16x2 RELU")
def add_then_least_or_greatest(threads, modifiers, target, a, b, c, wants_least):
    a, b, c = _elements(threads, modifiers, a, b, c)
    _write_extreme(threads, modifiers, target, [a + b, c], wants_least)


@instruction("IDP", "4A 2A LO HI S8 U8 S16 U16")
def dot_product(threads, modifiers, target, a, b, c):
    """Four bytes by four bytes, or two 16-bit integers by the low or the high two bytes."""
    a = a.bits(threads)[:, None].view(_ELEMENTS[modifiers[-2]]).T
    b = b.bits(threads)[:, None].view(_ELEMENTS[modifiers[-1]]).T
    products = np.multiply(a, b[2:] if "HI" in modifiers else b[: len(a)], dtype=I32, order="C")
    target.write(threads, functools.reduce(operator.add, products, c.signed(threads)))
