"""What the CPU kernels need and numba lacks: bare pointers, and vectors of eight floats.

A pointer is indexed with no test for a negative index and no reference count. The vectors are
LLVM's generic ones, which it maps to whatever the processor has.
"""

from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

Pointer: TypeAlias = Any

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FLOAT_BYTES = 4


def _pointer(typing_context: Any, memory: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, elements = arguments
        if isinstance(memory, numba.types.Array):
            start = context.make_array(memory)(context, builder, start).data
        return builder.gep(start, [elements])

    return numba.types.CPointer(memory.dtype)(memory, numba.intp), generate


def _reinterpret(typing_context: Any, memory: Any, dtype: Any) -> Any:
    result = numba.types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(memory, dtype), generate


def _vector_at(builder: Any, start: Any, number: Any, stride: Any) -> Any:
    address = builder.gep(start, [builder.mul(stride, number)])
    return builder.bitcast(address, _VECTOR.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), LANES)(lanes))


def _transpose_block(
    typing_context: Any, target: Any, target_stride: Any, source: Any, source_stride: Any
) -> Any:
    # Each round pairs rows that lie a distance apart. These are the cheap shuffles of x86.
    rounds = [
        (2, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
        (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
    ]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, target_stride, source, source_stride = arguments
        numbers = [cgutils.intp_t(number) for number in range(LANES)]
        rows = [
            builder.load(_vector_at(builder, source, number, source_stride), align=_FLOAT_BYTES)
            for number in numbers
        ]
        for distance, low, high in rounds:
            for upper in (row for row in range(LANES) if not row & distance):
                pair = rows[upper], rows[upper + distance]
                rows[upper] = _shuffle(builder, *pair, low)
                rows[upper + distance] = _shuffle(builder, *pair, high)
        for number, row in zip(numbers, rows, strict=True):
            builder.store(row, _vector_at(builder, target, number, target_stride), _FLOAT_BYTES)

    return numba.void(target, numba.intp, source, numba.intp), generate


def _weigh_vectors(
    typing_context: Any, target: Any, source: Any, stride: Any, weights: Any, count: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source, stride, weights, count = arguments
        total = cgutils.alloca_once(builder, _VECTOR)
        builder.store(_VECTOR(None), total)
        with cgutils.for_range(builder, count) as loop:
            weight = builder.load(builder.gep(weights, [loop.index]))
            in_lane = builder.insert_element(_VECTOR(None), weight, cgutils.int32_t(0))
            values = builder.load(
                _vector_at(builder, source, loop.index, stride), align=_FLOAT_BYTES
            )
            in_all = _shuffle(builder, in_lane, in_lane, [0] * LANES)
            product = builder.fmul(values, in_all, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        address = builder.bitcast(target, _VECTOR.as_pointer())
        builder.store(builder.load(total), address, _FLOAT_BYTES)

    return numba.void(target, source, numba.intp, weights, numba.intp), generate


# pointer(array or pointer, offset): the address of an element.
pointer: Any = intrinsic(_pointer)
# reinterpret(pointer, NumPy type): the same address.
reinterpret: Any = intrinsic(_reinterpret)
# transpose_block(target, stride, source, stride): 8 x 8 floats.
transpose_block: Any = intrinsic(_transpose_block)
# weigh_vectors(target, source, stride, weights, count): the weighted sum of `count` vectors.
weigh_vectors: Any = intrinsic(_weigh_vectors)
