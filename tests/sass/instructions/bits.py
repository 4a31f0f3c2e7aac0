"""Logic, shifts, and other work on bits and bytes.

In NumPy, as on the GPU, a shift by the whole width or more leaves only zeros or the sign.
"""

import numpy as np

from tests.sass.instructions.integers import select
from tests.sass.instructions.table import instruction
from tests.sass.operands import F64, FALSE, I32, I64, TRUE, U32, join

_ONES = np.array([0xFFFFFFFF], U32)


def _look_up(table, first, *rest):
    """Applies a truth table to each bit. The first input picks the table's upper or lower half."""
    rows = 1 << len(rest)
    always = (1 << rows) - 1
    if_set, if_clear = table >> rows, table & always
    if (if_set, if_clear) == (always, 0):
        return first
    if (if_set, if_clear) == (0, always):
        return ~first
    if not rest:
        return first | ~first if if_set else first & ~first
    # These shortcuts only save time.
    if if_set == if_clear:
        return _look_up(if_set, *rest)
    if if_clear == 0:
        return first & _look_up(if_set, *rest)
    if if_set == always:
        return first | _look_up(if_clear, *rest)
    return first & _look_up(if_set, *rest) | ~first & _look_up(if_clear, *rest)


@instruction("LOP3", "LUT")
def logic(threads, modifiers, *operands):
    """A predicate before the target learns whether the result has any bit set."""
    *predicates, target, a, b, c, table, other = operands
    result = _look_up(table.value, a.unsigned(threads), b.unsigned(threads), c.unsigned(threads))
    for predicate in predicates:
        nonzero = result != 0
        predicate.write(threads, nonzero if other is FALSE else nonzero | other.flags(threads))
    target.write(threads, result)


@instruction("PLOP3", "LUT")
def predicate_logic(threads, modifiers, first, second, a, b, c, first_table, second_table):
    inputs = a.flags(threads), b.flags(threads), c.flags(threads)
    first.write(threads, _look_up(first_table.value, *inputs))
    if second is not TRUE:
        second.write(threads, _look_up(second_table.value, *inputs))


@instruction("SHF", "L R W HI U32 S32 U64 S64")
def funnel_shift(threads, modifiers, target, low, distance, high):
    """Shifts the 64 bits high:low, and keeps the low half or (HI) the high one. W wraps."""
    low, distance, high = low.bits(threads), distance.bits(threads), high.bits(threads)
    limit = 64 if "U64" in modifiers or "S64" in modifiers else 32
    distance = distance & limit - 1 if "W" in modifiers else np.minimum(distance, limit)
    signed = "S32" in modifiers or "S64" in modifiers
    if "L" in modifiers:
        result = join(low, high) << distance >> 32 if "HI" in modifiers else low << distance
    elif "HI" in modifiers:
        result = high.view(I32) >> distance.view(I32) if signed else high >> distance
    else:
        result = (join(low, high).view(I64) if signed else join(low, high)) >> distance
    target.write(threads, result)


@instruction("PRMT")
def permute(threads, modifiers, target, low, selector, high):
    """Each four bits of the selector pick one of eight bytes, or (from 8 up) that byte's sign."""
    low, selector, high = low.bits(threads), selector.bits(threads), high.bits(threads)
    result = 0
    for place in range(4):
        if len(selector) == 1:
            choice = int(selector[0]) >> 4 * place
            byte = (high if choice & 4 else low) >> (choice & 3) * 8 & 0xFF
            byte = (byte >> 7) * 0xFF if choice & 8 else byte
        else:
            choice = selector >> 4 * place
            byte = select(choice & 4 != 0, high, low) >> (choice & 3) * 8 & 0xFF
            byte = select(choice & 8 != 0, (byte >> 7) * 0xFF, byte)
        result = byte << 8 * place | result
    target.write(threads, result)


def _bit_count(threads, modifiers, operand):
    count = operand.bits(threads)
    return count & 31 if "W" in modifiers else np.minimum(count, 32)


@instruction("BMSK", "W")
def bit_mask(threads, modifiers, target, start, width):
    ones = ~(_ONES << _bit_count(threads, modifiers, width))
    target.write(threads, ones << _bit_count(threads, modifiers, start))


@instruction("SGXT", "W U32")
def extend(threads, modifiers, target, a, width):
    """Keeps the low bits, and fills the others with the highest of them, or (U32) with zeros."""
    spare = 32 - _bit_count(threads, modifiers, width)
    top = a.bits(threads) << spare
    target.write(threads, top >> spare if "U32" in modifiers else top.view(I32) >> spare.view(I32))


def _unpack(bits):
    """[thread, bit], from the lowest bit."""
    return np.unpackbits(bits[:, None].view(np.uint8), axis=1, bitorder="little")


@instruction("POPC")
def count_ones(threads, modifiers, target, a):
    target.write(threads, _unpack(a.unsigned(threads)).sum(axis=1))


@instruction("BREV")
def reverse(threads, modifiers, target, a):
    backwards = _unpack(a.bits(threads))[:, ::-1].ravel()
    target.write(threads, np.packbits(backwards, bitorder="little").view(U32))


@instruction("FLO", "U32 SH")
def find_leading_one(threads, modifiers, target, a):
    """Its position, or (SH) its distance from the top. -1 if there is none."""
    value = a.integer(threads, modifiers)
    position = np.frexp(np.where(value < 0, ~value, value).astype(F64))[1] - 1
    if "SH" in modifiers:
        position = np.where(position < 0, position, 31 - position)
    target.write(threads, position)


def _predicate_numbers(mask):
    return [number for number in range(7) if mask.value >> number & 1]


@instruction("P2R")
def save_predicates(threads, modifiers, target, _, others, mask):
    result = others.bits(threads) & ~mask.bits(threads)
    for number in _predicate_numbers(mask):
        result = result | threads[f"P{number}"].astype(U32) << number
    target.write(threads, result)


@instruction("R2P")
def restore_predicates(threads, modifiers, _, source, mask):
    for number in _predicate_numbers(mask):
        threads[f"P{number}"] = source.bits(threads) & 1 << number != 0
