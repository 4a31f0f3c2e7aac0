"""Conversions between floats and integers of every size."""

import numpy as np

from opwire_kernels.tensors import BFLOAT16, FLOAT16
from tests.sass.instructions.rounding import half_format, read_float, rounded
from tests.sass.instructions.table import instruction, pick
from tests.sass.operands import F32, F64, I32, U32

_INTEGERS = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}")
    for letter, kind in (("S", "i"), ("U", "u"))
    for bits in (8, 16, 32, 64)
}
_FLOATS = {"F16": FLOAT16, "BF16": BFLOAT16, "F32": F32, "F64": F64}
_TO_WHOLE = {"TRUNC": np.trunc, "FLOOR": np.floor, "CEIL": np.ceil}


def _read(threads, modifiers, operand, dtype):
    if dtype == F64:
        return operand.double(threads)
    if dtype == F32:
        return read_float(threads, modifiers, operand)
    return operand.halves(threads).astype(np.uint16).view(dtype).astype(F32)


def _write(threads, target, value):
    if value.itemsize == 8:
        target.write_pair(threads, value)
    elif value.dtype in (FLOAT16, BFLOAT16):
        target.write(threads, value.view(np.uint16))
    else:
        target.write(threads, value)


def _whole(value, modifiers):
    return pick(modifiers, _TO_WHOLE, np.rint)(value)


def _saturated(whole, dtype):
    """As PTX defines it, a NaN becomes 0, or the top bit alone where either type has 64 bits."""
    limits = np.iinfo(dtype)
    exact = whole.astype(np.longdouble if dtype.itemsize == 8 else F64)
    result = np.minimum(np.maximum(exact, limits.min), limits.max).astype(dtype)
    wide = 8 in (whole.itemsize, dtype.itemsize)
    result[np.isnan(whole)] = (limits.min or limits.max // 2 + 1) if wide else 0
    return result


@instruction("I2F I2FP", " ".join([*_INTEGERS, *_FLOATS, "RZ RP RM"]))
def integer_to_float(threads, modifiers, target, source):
    dtype = pick(modifiers, _INTEGERS, I32)
    if dtype.itemsize == 8:
        exact = source.pair(threads).view(dtype).astype(np.longdouble)
    else:
        exact = source.unsigned(threads).astype(dtype).astype(F64)
    _write(threads, target, rounded(exact, pick(modifiers, _FLOATS, F32), modifiers))


@instruction("F2I", " ".join([*_INTEGERS, *_FLOATS, *_TO_WHOLE, "FTZ NTZ"]))
def float_to_integer(threads, modifiers, target, source):
    value = _read(threads, modifiers, source, pick(modifiers, _FLOATS, F32))
    _write(threads, target, _saturated(_whole(value, modifiers), pick(modifiers, _INTEGERS, I32)))


@instruction("F2F", " ".join([*_FLOATS, "FTZ RZ RP RM"]))
def float_to_float(threads, modifiers, target, source):
    wanted, given = (_FLOATS[modifier] for modifier in modifiers if modifier in _FLOATS)
    value = _read(threads, modifiers, source, given)
    _write(threads, target, rounded(value, wanted, modifiers))


@instruction("FRND", " ".join([*_FLOATS, *_TO_WHOLE, "FTZ"]))
def round_to_whole(threads, modifiers, target, source):
    dtype = pick(modifiers, _FLOATS, F32)
    value = _read(threads, modifiers, source, dtype)
    _write(threads, target, _whole(value, modifiers).astype(dtype))


@instruction("F2FP", "F16 BF16 F32 PACK_AB RELU RZ")
def pack_halves(threads, modifiers, target, high, low):
    def narrow(operand):
        value = operand.real(threads)
        value = np.maximum(value, 0) if "RELU" in modifiers else value
        return rounded(value, half_format(modifiers), modifiers).view(np.uint16).astype(U32)

    target.write(threads, narrow(high) << 16 | narrow(low))


@instruction("I2I", "S8 U8 S16 U16 S32 SAT")
def narrow_integer(threads, modifiers, target, source):
    limits = np.iinfo(_INTEGERS[modifiers[0]])
    target.write(threads, source.signed(threads).clip(limits.min, limits.max))


def _pack(threads, modifiers, target, high, low, rest):
    """Saturates two integers, and shifts them into `rest` from below."""
    limits = np.iinfo(_INTEGERS[modifiers[0]])
    result = rest.bits(threads)
    for value in (high, low):
        value = value.clip(limits.min, limits.max)
        result = result << limits.bits | value.view(U32) & (1 << limits.bits) - 1
    target.write(threads, result)


@instruction("I2IP", "S8 U8 S16 U16 S32 SAT")
def pack_integers(threads, modifiers, target, high, low, rest):
    _pack(threads, modifiers, target, high.signed(threads), low.signed(threads), rest)


@instruction("F2IP", "S8 U8 F32 TRUNC NTZ")
def pack_floats_as_bytes(threads, modifiers, target, high, low, rest):
    high, low = (_saturated(_whole(x.real(threads), modifiers), I32) for x in (high, low))
    _pack(threads, modifiers, target, high, low, rest)
