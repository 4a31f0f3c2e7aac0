"""Eight float32 values as one numba value, with +, - and *.

A tap often has just 8 or 16 channels. A loop that the compiler vectorises would spend longer
checking for overlap and remainders than working, and one that scatters is not vectorised at all.

`load` and `store` serve a plain float32 too, so one helper can do both the whole
vectors of a row and the rest of it.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_LANE_NUMBER = ir.IntType(32)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("float32_lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _broadcast(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, _LANE_NUMBER(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_LANE_NUMBER, LANES)(None))


def _define(operation: Any, instruction: str) -> None:
    operands = [(_lanes, _lanes), (types.float32, _lanes)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = (_broadcast(builder, argument) for argument in arguments)
        return getattr(builder, instruction)(*vectors, flags=("contract",))

    type_callable(operation)(lambda context: lambda a, b: _lanes if (a, b) in operands else None)
    for pair in operands:
        lower_builtin(operation, *pair)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of (array, index, value), as a pointer to the type of the value."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    element = builder.gep(array.data, [arguments[1]])
    return builder.bitcast(element, arguments[2].type.as_pointer())


def _zeros(typing_context: Any) -> Any:
    return _lanes(), lambda *_: _VECTOR(None)


def _load(typing_context: Any, array: Any, index: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return like(array, types.intp, like), generate


def _store(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, value), generate


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        reading, nearest_cache, of_data = map(_LANE_NUMBER, (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[_LANE_NUMBER] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, reading, nearest_cache, of_data])
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


def _total(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        for distance in (4, 2, 1):
            order = ir.VectorType(_LANE_NUMBER, LANES)([i ^ distance for i in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, order))
        return builder.extract_element(sums, _LANE_NUMBER(0))

    return types.float32(_lanes), generate


zeros = intrinsic(_zeros)  # ()
load = intrinsic(_load)  # (float32 array, index, a value of the wanted type)
store = intrinsic(_store)  # (float32 array, index, value)
prefetch = intrinsic(_prefetch)  # (array, index), which may lie beyond the array
total = intrinsic(_total)  # (lanes): their sum
