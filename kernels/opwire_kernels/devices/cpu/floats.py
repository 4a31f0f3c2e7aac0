"""Floats of every width, for the CPU kernels.

numba has no 16-bit floats, so kernels see float16 as uint16 and bfloat16 as int16 (`numeric`),
and convert single values with `widen` and `narrow`. All of it vectorises.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.registry import cpu_target
from numba.extending import models, overload, register_model

from opwire_kernels.devices.cpu.jit import intrinsic
from opwire_kernels.tensors import BFLOAT16, FLOAT16, Array

_STAND_INS = {FLOAT16: np.uint16, BFLOAT16: np.int16}


class _WholeNumber(numba.types.Integer):  # type: ignore[misc]
    """For pointers to real 16-bit integers, since numba's own two types stand for floats."""


register_model(_WholeNumber)(models.IntegerModel)
WHOLE_INT16 = _WholeNumber("whole_int16", bitwidth=16, signed=True)
WHOLE_UINT16 = _WholeNumber("whole_uint16", bitwidth=16, signed=False)


def numeric(array: Array) -> Array:
    """The flat view that `widen` and `narrow` understand."""
    return array.reshape(-1).view(_STAND_INS.get(array.dtype, array.dtype))


@intrinsic
def widen(_: Any, value: Any) -> Any:
    """`widen(value)` gives an element of a `numeric` array as a float32. A float64 stays one."""
    result = numba.float64 if value == numba.float64 else numba.float32

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if value in (numba.uint16, numba.int16):
            return generate_widening(builder, arguments[0], value)
        return context.cast(builder, arguments[0], value, result)

    return result(value), generate


def generate_widening(builder: Any, elements: Any, dtype: Any) -> Any:
    """The LLVM code that turns an element of 8 or 16 bits, or a vector of them, into float32."""
    halves, floats, ints = (
        ir.VectorType(kind, elements.type.count) if hasattr(elements.type, "count") else kind
        for kind in (ir.HalfType(), ir.FloatType(), ir.IntType(32))
    )
    if dtype not in (numba.uint16, numba.int16):
        return (builder.sitofp if dtype.signed else builder.uitofp)(elements, floats)
    if dtype == numba.uint16 and _has_float16_instructions():
        return builder.fpext(builder.bitcast(elements, halves), floats)
    bits = builder.shl(builder.zext(elements, ints), ints(16))
    if dtype == numba.int16:  # A bfloat16 is the upper half of a float32.
        return builder.bitcast(bits, floats)
    # A float16, without the instruction: work out all three cases, then pick one.
    magnitude = builder.lshr(builder.and_(bits, ints(0x7FFF0000)), ints(3))
    normal = builder.add(magnitude, ints(int(_REBIAS)))
    non_finite = builder.or_(magnitude, ints(int(_INFINITY)))
    subnormal = builder.fmul(builder.sitofp(magnitude, floats), floats(2.0**-37))
    wide = builder.select(builder.icmp_signed("<", magnitude, ints(31 << 23)), normal, non_finite)
    is_subnormal = builder.icmp_signed("<", magnitude, ints(1 << 23))
    wide = builder.select(is_subnormal, builder.bitcast(subnormal, ints), wide)
    return builder.bitcast(builder.or_(wide, builder.and_(bits, ints(int(_SIGN)))), floats)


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

# numba widens every integer result to 64 bits. Casting back to 32 fits twice as many in a vector.
_u32 = np.uint32
_SIGN = _u32(0x80000000)
_INFINITY = _u32(0x7F800000)
_REBIAS = _u32((127 - 15) << 23)
_SMALLEST_NORMAL_HALF = _u32(113 << 23)
_HALF_OVERFLOW = _u32(143 << 23)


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


def _has_float16_instructions() -> bool:
    """Without them LLVM converts by calling a library function, which numba cannot link."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return "+f16c" in features.split(",")


@intrinsic
def _truncate(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return numba.uint16(numba.float32), generate


def _narrow_float16_in_hardware(value: Any, array: Any) -> Any:
    return _truncate(np.float32(value))


def _narrow_bfloat16(value: Any, array: Any) -> Any:
    bits = _bits_of_float(np.float32(value))
    rounded = _u32(bits + _u32(0x7FFF) + ((bits >> _u32(16)) & _u32(1)))
    if _u32(bits & _u32(0x7FFFFFFF)) > _INFINITY:  # Rounding could turn a NaN into infinity.
        rounded = _u32(bits | _u32(0x00400000))
    return np.int16(rounded >> _u32(16))


def _narrow_native(value: Any, array: Any) -> Any:
    return value


def _select_narrow(value: Any, array: Any) -> Any:
    if array.dtype == numba.uint16:
        return _narrow_float16_in_hardware if _has_float16_instructions() else _narrow_float16
    return _narrow_bfloat16 if array.dtype == numba.int16 else _narrow_native


overload(narrow, jit_options={"forceinline": True})(_select_narrow)
