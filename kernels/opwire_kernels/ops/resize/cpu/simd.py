"""What the CPU kernels need and numba lacks: bare pointers, and sums held in vector registers.

A pointer is indexed with no test for a negative index and no reference count. The vectors are
LLVM's generic ones, which it maps to whatever the processor has. Each function here takes the
types of its arguments, and returns its signature and what generates its code.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from opwire_kernels.devices.cpu.floats import has_float16_instructions

Pointer: TypeAlias = Any

LANES = 8

_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
# Each round shuffles the pairs of rows that lie a distance apart, in ways that are cheap on x86.
_INTERLEAVE = [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]
_SWAP_HALVES = [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]
_TRANSPOSE_ROUNDS = (2, _INTERLEAVE), (1, _INTERLEAVE), (4, _SWAP_HALVES)


class _WholeNumber(numba.types.Integer):  # type: ignore[misc]
    """A 16-bit integer that means itself. numba's own two stand in for floats: see floats.py."""


register_model(_WholeNumber)(models.IntegerModel)
WHOLE_INT16 = _WholeNumber("whole_int16", bitwidth=16, signed=True)
WHOLE_UINT16 = _WholeNumber("whole_uint16", bitwidth=16, signed=False)


@_intrinsic
def pointer(typing_context: Any, memory: Any, offset: Any) -> Any:
    """The address of an element, counted from an array's start or from another pointer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, offset = arguments
        if isinstance(memory, numba.types.Array):
            start = context.make_array(memory)(context, builder, start).data
        return builder.gep(start, [offset])

    return numba.types.CPointer(memory.dtype)(memory, numba.intp), generate


@_intrinsic
def reinterpret(typing_context: Any, memory: Any, dtype: Any) -> Any:
    result = numba.types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(memory, dtype), generate


@_intrinsic
def copy(typing_context: Any, target: Any, source: Any, count: Any) -> Any:
    """A few moves for a constant count, or else the C library's memcpy."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cgutils.raw_memcpy(builder, *arguments, source.dtype.bitwidth // 8)

    return numba.void(target, source, numba.intp), generate


@_intrinsic
def transpose_block(
    typing_context: Any, target: Any, target_stride: Any, source: Any, source_stride: Any
) -> Any:
    """LANES x LANES floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, target_stride, source, source_stride = arguments
        numbers = [cgutils.intp_t(number) for number in range(LANES)]
        rows = [_load(builder, _row(builder, source, source_stride, n), LANES) for n in numbers]
        for distance, shuffles in _TRANSPOSE_ROUNDS:
            for upper in (row for row in range(LANES) if not row & distance):
                pair = rows[upper], rows[upper + distance]
                rows[upper], rows[upper + distance] = (
                    builder.shuffle_vector(*pair, ir.VectorType(_INT, LANES)(lanes))
                    for lanes in shuffles
                )
        for number, row in zip(numbers, rows, strict=True):
            _store(builder, _row(builder, target, target_stride, number), row)

    return numba.void(target, numba.intp, source, numba.intp), generate


def weigher(vectors: int, lanes: int = LANES) -> Callable[..., None]:
    """Makes `weigh(sums, source, band)` for `vectors * lanes` neighbours in a `numeric` source.

    `band` is (stride, weights, count, scale, onto). The sum of `count` weighted runs, `stride`
    apart, is added to `sums` if `onto` is set, and else replaces them.
    """
    offsets = [[cgutils.intp_t(number * lanes)] for number in range(vectors)]
    zero = ir.VectorType(_FLOAT, lanes)(None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums, source, band = arguments
        stride, weights, count, scale, onto = cgutils.unpack_tuple(builder, band)
        totals = [(offset, cgutils.alloca_once_value(builder, zero)) for offset in offsets]
        with builder.if_then(onto):
            for offset, total in totals:
                builder.store(_load(builder, builder.gep(sums, offset), lanes), total)
        with _rolled_loop(builder, count) as tap:
            weight = builder.fmul(builder.load(builder.gep(weights, [tap])), scale)
            run, factor = _row(builder, source, stride, tap), _repeat(builder, weight, lanes)
            for offset, total in totals:
                elements = _load(builder, builder.gep(run, offset), lanes)
                values = _widen(builder, elements, signature.args[1].dtype)
                product = builder.fmul(values, factor, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for offset, total in totals:
            _store(builder, builder.gep(sums, offset), builder.load(total))

    def weigh(typing_context: Any, sums: Any, source: Any, band: Any) -> Any:
        band = numba.types.Tuple((numba.intp, band[1], numba.intp, numba.float32, numba.boolean))
        return numba.void(sums, source, band), generate

    return _intrinsic(weigh)


@contextlib.contextmanager
def _rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """A loop that LLVM leaves as it is. Bands are short, so unrolling would only cost."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        body = builder.block
    module = builder.module
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, module.add_metadata(["llvm.loop.unroll.disable"]))
    body.terminator.set_metadata("llvm.loop", identity)


def _row(builder: Any, start: Any, stride: Any, number: Any) -> Any:
    return builder.gep(start, [builder.mul(stride, number)])


def _load(builder: Any, address: Any, width: int) -> Any:
    vector = ir.VectorType(address.type.pointee, width)
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1)


def _store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


def _repeat(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(_FLOAT, width)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, width)(None))


def _widen(builder: Any, elements: Any, dtype: Any) -> Any:
    floats, ints = (ir.VectorType(element, elements.type.count) for element in (_FLOAT, _INT))
    if dtype == numba.float32:
        return elements
    if dtype.bitwidth == 8 or isinstance(dtype, _WholeNumber):
        return (builder.sitofp if dtype.signed else builder.uitofp)(elements, floats)
    if dtype == numba.uint16 and has_float16_instructions():
        halves = ir.VectorType(ir.HalfType(), elements.type.count)
        return builder.fpext(builder.bitcast(elements, halves), floats)
    bits = builder.shl(builder.zext(elements, ints), ints(16))
    if dtype == numba.int16:  # A bfloat16 is the upper half of a float.
        return builder.bitcast(bits, floats)
    # A float16, by hand.
    magnitude = builder.lshr(builder.and_(bits, ints(0x7FFF0000)), ints(3))
    normal = builder.add(magnitude, ints((127 - 15) << 23))
    non_finite = builder.or_(magnitude, ints(0x7F800000))
    subnormal = builder.fmul(builder.sitofp(magnitude, floats), floats(2.0**-37))
    wide = builder.select(builder.icmp_signed("<", magnitude, ints(31 << 23)), normal, non_finite)
    is_subnormal = builder.icmp_signed("<", magnitude, ints(1 << 23))
    wide = builder.select(is_subnormal, builder.bitcast(subnormal, ints), wide)
    return builder.bitcast(builder.or_(wide, builder.and_(bits, ints(1 << 31))), floats)
