"""The innermost block of the CPU's matrix product, in LLVM's portable vector operations.

From plain loops numba neither keeps a block of sums in registers, nor finds the instruction that
multiplies pairs of int16 (`pmaddwd` on x86), which does twice the work of a float32 one.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK_CHANNELS = 4
BLOCK_PIXELS = 16


def _lanes(builder: Any, vector: Any, chosen: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(chosen)), chosen)
    return builder.shuffle_vector(vector, vector, mask)


def _broadcast(builder: Any, value: Any) -> Any:
    single = ir.Constant(ir.VectorType(value.type, 1), ir.Undefined)
    single = builder.insert_element(single, value, ir.IntType(32)(0))
    return _lanes(builder, single, [0] * BLOCK_PIXELS)


def _add(builder: Any, a: Any, b: Any) -> Any:
    if a.type.element == ir.FloatType():
        return builder.fadd(a, b, flags=["contract"])
    return builder.add(a, b)


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    """Floats multiply as they are. An int32 is two int16, whose products are added."""
    if a.type.element == ir.FloatType():
        return builder.fmul(a, b, flags=["contract"])
    count = 2 * BLOCK_PIXELS
    halves, widened = (ir.VectorType(ir.IntType(bits), count) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(v, halves), widened) for v in (a, b)))
    return builder.add(*(_lanes(builder, products, [*range(half, count, 2)]) for half in (0, 1)))


def _generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    sums, weights, columns = (
        context.make_array(kind)(context, builder, array).data
        for kind, array in zip(signature.args, arguments[:3], strict=False)
    )
    depth, pitch = arguments[3:]
    vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), BLOCK_PIXELS)

    def line(matrix: Any, row: Any) -> Any:
        return builder.bitcast(builder.gep(matrix, [builder.mul(row, pitch)]), vector.as_pointer())

    channels = [depth.type(channel) for channel in range(BLOCK_CHANNELS)]
    totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in channels]
    with cgutils.for_range(builder, depth) as loop:
        pixels = builder.load(line(columns, loop.index), align=4)
        for channel, total in zip(channels, totals, strict=True):
            at = builder.add(builder.mul(channel, depth), loop.index)
            weight = _broadcast(builder, builder.load(builder.gep(weights, [at])))
            product = _multiply(builder, weight, pixels)
            builder.store(_add(builder, builder.load(total), product), total)
    for channel, total in zip(channels, totals, strict=True):
        target = line(sums, channel)
        updated = _add(builder, builder.load(target, align=4), builder.load(total))
        builder.store(updated, target, align=4)


def _typed(context: Any, sums: Any, weights: Any, columns: Any, depth: Any, pitch: Any) -> Any:
    return numba.void(sums, weights, columns, numba.intp, numba.intp), _generate


# (sums, weights, columns, depth, pitch): one block of sums += weights[:, depth] @ columns[depth, :]
# Rows of `sums` and `columns` are `pitch` apart. All three are float32, or all int32, which wraps.
multiply_block: Any = intrinsic(_typed)
