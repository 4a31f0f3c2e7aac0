"""What the CPU kernels need and numba lacks: vectors of numbers, and bare pointers.

A vector is a value like any other. Kernels add, subtract and multiply vectors, and may put a single
number on the left of the sign. LLVM maps them to whatever registers the processor has. Use them
where a loop is too short for the compiler to vectorise, or its sums must stay in registers.

`memory` is a flat array or a pointer. Nothing here checks an index.

Only kernels can call these functions, and they leave out the first argument. Each is a numba
intrinsic: it is given its arguments' types, and returns a signature and a generator of LLVM code.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from opwire_kernels.devices.cpu.floats import generate_widening
from opwire_kernels.devices.cpu.jit import intrinsic

Pointer: TypeAlias = Any  # Quicker than an array: no reference count, no test for a negative index.
Vector: TypeAlias = Any

LANES = 8  # The float32 values in one AVX register.

_INT32 = ir.IntType(32)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")


register_model(_VectorType)(
    lambda manager, kind: models.PrimitiveModel(
        manager, kind, ir.VectorType(manager[kind.element].get_value_type(), kind.lanes)
    )
)


@intrinsic
def pointer(_: Any, memory: Any, index: Any) -> Any:
    """The address of memory[index]."""
    return types.CPointer(memory.dtype)(memory, types.intp), _address


@intrinsic
def reinterpret(_: Any, address: Any, dtype: Any) -> Any:
    """The same address, as a pointer to another dtype."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(address, dtype), generate


@intrinsic
def copy_run(_: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """target[to : to + count] = source[start : start + count]. On short runs it beats a loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        ends = (_address(context, builder, signature, arguments, first) for first in (0, 2))
        cgutils.raw_memcpy(builder, *ends, arguments[4], source.dtype.bitwidth // 8)

    return types.void(target, types.intp, source, types.intp, types.intp), generate


@intrinsic
def prefetch(_: Any, memory: Any, index: Any) -> Any:
    """Asks the processor to bring memory[index] into its cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        reading, nearest_cache, of_data = map(_INT32, (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[_INT32] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(address, cgutils.voidptr_t)
        builder.call(function, [address, reading, nearest_cache, of_data])

    return types.void(memory, types.intp), generate


@intrinsic
def do_not_unroll(_: Any) -> Any:
    """Keeps LLVM from unrolling the loop that calls it, which would slow a loop of few turns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # LLVM leaves alone a loop that has assembly in it, even with no instruction.
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), generate


@intrinsic
def broadcast(_: Any, value: Any, lanes: Any) -> Any:
    """A vector with a float32 or an int32 in every lane. `lanes` is a constant power of two."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None  # numba then asks again, with the constant's value.

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(builder, arguments[0], lanes.literal_value)

    return _VectorType(value, lanes.literal_value)(value, lanes), generate


@intrinsic
def lanes_of(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda *_: cgutils.intp_t(vector.lanes)


@intrinsic
def load(_: Any, memory: Any, index: Any, like: Any) -> Any:
    """What starts at memory[index], in the type of `like`: a vector, or a single number.

    So one helper can do both the whole vectors of a row and its last few elements. Elements that
    are narrower than 32 bits become float32, as with `floats.widen`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = context.get_data_type(memory.dtype)
        if isinstance(like, _VectorType):
            stored = ir.VectorType(stored, like.lanes)
        address = _address(context, builder, signature, arguments)
        value = builder.load(builder.bitcast(address, stored.as_pointer()), align=1)
        if memory.dtype.bitwidth < 32:
            return generate_widening(builder, value, memory.dtype)
        return value

    return like(memory, types.intp, like), generate


@intrinsic
def store(_: Any, memory: Any, index: Any, value: Any) -> Any:
    """Writes a vector or a single number, of the memory's dtype, from memory[index] on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, value = _address(context, builder, signature, arguments), arguments[2]
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)

    return types.void(memory, types.intp, value), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a vector's lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        while half := sums.type.count // 2:
            halves = (_shuffle(builder, sums, sums, range(at, at + half)) for at in (0, half))
            sums = _arithmetic(builder, "add", *halves)
        return builder.extract_element(sums, _INT32(0))

    return vector.element(vector), generate


@intrinsic
def multiply_pairs(_: Any, number: Any, vector: Any) -> Any:
    """number * vector, where an int32 is a pair of int16: (a, b) * (c, d) = a * c + b * d.

    That is one instruction (`pmaddwd` on x86). Floats are not pairs, and multiply as usual.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factors = _broadcast(builder, arguments[0], vector.lanes), arguments[1]
        if number == types.float32:
            return _arithmetic(builder, "mul", *factors)
        count = 2 * vector.lanes
        narrow, wide = (ir.VectorType(ir.IntType(bits), count) for bits in (16, 32))
        products = builder.mul(*(builder.sext(builder.bitcast(f, narrow), wide) for f in factors))
        return builder.add(
            *(_shuffle(builder, products, products, range(count)[i::2]) for i in (0, 1))
        )

    return vector(number, vector), generate


def shuffler(*orders: Sequence[int]) -> Callable[[Vector, Vector], tuple[Vector, ...]]:
    """Makes `shuffle(a, b)` for kernels, which gives a vector for each of the `orders`.

    An order lists the lanes to take. Those of `b` are numbered after those of `a`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [_shuffle(builder, arguments[0], arguments[1], order) for order in orders]
        return context.make_tuple(builder, signature.return_type, vectors)

    return intrinsic(lambda _, a, b: (types.UniTuple(a, len(orders))(a, b), generate))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, first: int = 0) -> Any:
    """The address that two arguments name: some memory, and after it an index."""
    kind, start = signature.args[first], arguments[first]
    if isinstance(kind, types.Array):
        start = context.make_array(kind)(context, builder, start).data
    return builder.gep(start, [arguments[first + 1]])


def _shuffle(builder: Any, a: Any, b: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT32, len(order))(list(order)))


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT32(0))
    return _shuffle(builder, first, first, [0] * lanes)


def _arithmetic(builder: Any, instruction: str, a: Any, b: Any) -> Any:
    """Integers wrap around. A product of floats may be fused with the sum that takes it."""
    if not isinstance(a.type, ir.VectorType):
        a = _broadcast(builder, a, b.type.count)
    if b.type.element == _INT32:
        return getattr(builder, instruction)(a, b)
    return getattr(builder, "f" + instruction)(a, b, flags=["contract"])


def _define_operator(operation: Any, instruction: str) -> None:
    def result_type(a: Any, b: Any) -> Any:
        return b if isinstance(b, _VectorType) and a in (b, b.element) else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _arithmetic(builder, instruction, *arguments)

    type_callable(operation)(lambda context: result_type)
    for left in (_VectorType, types.Number):
        lower_builtin(operation, left, _VectorType)(generate)


_define_operator(operator.add, "add")
_define_operator(operator.iadd, "add")
_define_operator(operator.sub, "sub")
_define_operator(operator.mul, "mul")
