"""Floats of every width, for the CPU kernels.

numba has no 16-bit floats, so kernels see float16 as uint16 and bfloat16 as int16 (`numeric`),
and convert single values with `widen` and `narrow`. All of it vectorises.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.registry import cpu_target
from numba.extending import intrinsic, overload

from opwire_kernels.tensors import BFLOAT16, FLOAT16, Array

_STAND_INS = {FLOAT16: np.uint16, BFLOAT16: np.int16}


def numeric(array: Array) -> Array:
    """The flat view that `widen` and `narrow` understand."""
    return array.reshape(-1).view(_STAND_INS.get(array.dtype, array.dtype))


def widen(value: Any) -> Any:
    """An element of a `numeric` array as a float32; a float64 stays one."""
    raise NotImplementedError("only kernels can call this")


def narrow(value: Any, array: Array) -> Any:
    """A float as an element of a `numeric` float array, rounded to nearest, ties to even."""
    raise NotImplementedError("only kernels can call this")


def _bit_cast(source: Any, target: Any) -> Any:
    def typer(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typer)


_float_from_bits = _bit_cast(numba.uint32, numba.float32)
_bits_of_float = _bit_cast(numba.float32, numba.uint32)

# numba widens every integer result to 64 bits; casting back keeps vector lanes at 32.
_u32 = np.uint32
_SIGN = _u32(0x80000000)
_INFINITY = _u32(0x7F800000)
_REBIAS = _u32((127 - 15) << 23)
_SMALLEST_NORMAL_HALF = _u32(113 << 23)
_HALF_OVERFLOW = _u32(143 << 23)


def _widen_float16(value: Any) -> Any:
    magnitude = _u32((_u32(value) & _u32(0x7FFF)) << _u32(13))
    bits = _u32(magnitude + _REBIAS)
    if magnitude >= _u32(0x7C00 << 13):
        bits = _u32(bits | _INFINITY)
    if magnitude < _u32(0x0400 << 13):  # Subnormal: the float unit normalises it.
        shifted = _float_from_bits(_u32(magnitude + _SMALLEST_NORMAL_HALF))
        bits = _bits_of_float(shifted - np.float32(2.0**-14))
    return _float_from_bits(_u32(bits | (_u32(_u32(value) << _u32(16)) & _SIGN)))


def _narrow_float16(value: Any, array: Any) -> Any:
    bits = _bits_of_float(np.float32(value))
    magnitude = _u32(bits & _u32(0x7FFFFFFF))
    odd = _u32((magnitude >> _u32(13)) & _u32(1))
    half = _u32(_u32(magnitude - _REBIAS + _u32(0xFFF) + odd) >> _u32(13))
    if magnitude < _SMALLEST_NORMAL_HALF:  # Adding 0.5 rounds to a multiple of 2**-24.
        half = _u32(_bits_of_float(_float_from_bits(magnitude) + np.float32(0.5)) & _u32(0x7FF))
    if magnitude >= _HALF_OVERFLOW:
        half = _u32(0x7E00) if magnitude > _INFINITY else _u32(0x7C00)
    return np.uint16(half | (_u32(bits & _SIGN) >> _u32(16)))


def has_float16_instructions() -> bool:
    """Without them LLVM converts by calling a library function, which numba cannot link."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return "+f16c" in features.split(",")


def _type_extend(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return numba.float32(numba.uint16), generate


def _type_truncate(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return numba.uint16(numba.float32), generate


_extend, _truncate = intrinsic(_type_extend), intrinsic(_type_truncate)


def _widen_float16_in_hardware(value: Any) -> Any:
    return _extend(value)


def _narrow_float16_in_hardware(value: Any, array: Any) -> Any:
    return _truncate(np.float32(value))


def _widen_bfloat16(value: Any) -> Any:
    return _float_from_bits(_u32(_u32(value) << _u32(16)))


def _narrow_bfloat16(value: Any, array: Any) -> Any:
    bits = _bits_of_float(np.float32(value))
    rounded = _u32(bits + _u32(0x7FFF) + ((bits >> _u32(16)) & _u32(1)))
    if _u32(bits & _u32(0x7FFFFFFF)) > _INFINITY:  # Rounding could turn a NaN into infinity.
        rounded = _u32(bits | _u32(0x00400000))
    return np.int16(rounded >> _u32(16))


def _widen_native(value: Any) -> Any:
    return np.float32(value)


def _widen_float64(value: Any) -> Any:
    return value


def _narrow_native(value: Any, array: Any) -> Any:
    return value


def _select_widen(value: Any) -> Any:
    if value == numba.uint16:
        return _widen_float16_in_hardware if has_float16_instructions() else _widen_float16
    return {numba.int16: _widen_bfloat16, numba.float64: _widen_float64}.get(value, _widen_native)


def _select_narrow(value: Any, array: Any) -> Any:
    if array.dtype == numba.uint16:
        return _narrow_float16_in_hardware if has_float16_instructions() else _narrow_float16
    return _narrow_bfloat16 if array.dtype == numba.int16 else _narrow_native


overload(widen, jit_options={"forceinline": True})(_select_widen)
overload(narrow, jit_options={"forceinline": True})(_select_narrow)
