"""Predicts the results of array operators, for `_result_sizes`.

Shapes are exact. Dtypes are not promoted here: where operands differ, the widest dtype stands in.
An overestimate only makes a program's first call a stream, and the server then gives the true size.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opwire._wire import messages, parameters
from opwire._wire.tensors import DTYPE_CODES

_Shape: TypeAlias = Sequence[int]

_BOOL, _WIDEST = DTYPE_CODES["bool"], DTYPE_CODES["float64"]
_FLOATS = {code for name, code in DTYPE_CODES.items() if "float" in name}
_GIVE_BOOL = {
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("logical_and", "logical_or", "logical_not"),
}
_GIVE_INDICES = {"argmax", "argmin"}
_WIDEN_INTEGERS = {
    *("divide", "round", "sqrt", "exp", "log", "tanh", "sigmoid", "silu"),
    *("sum", "mean", "softmax", "log_softmax"),
}


def of(
    node: messages.Node, shapes: Mapping[str, _Shape], dtypes: Mapping[str, Any]
) -> list[tuple[_Shape, Any]]:
    """The shape and dtype code of each output, from those of the node's arguments."""
    operator, given = parameters.operator_of(node), parameters.decode(node)
    shape = _SHAPES[operator](shapes, **given)
    dtype = _dtype(operator, dtypes, given)
    return [(shape, dtype), (shape, _WIDEST)] if operator == "top_k" else [(shape, dtype)]


def _dtype(operator: str, dtypes: Mapping[str, Any], given: Mapping[str, Any]) -> Any:
    if operator in _GIVE_BOOL:
        return _BOOL
    if operator == "one_hot":
        return DTYPE_CODES[given.get("dtype", "float32")]
    operands = {code for name, code in dtypes.items() if name not in ("condition", "indices")}
    if operator in _GIVE_INDICES or len(operands) != 1:
        return _WIDEST
    (dtype,) = operands
    numbers = [value for name, value in given.items() if name.endswith("_number")]
    widens = operator in _WIDEN_INTEGERS or any(
        isinstance(number, float) or dtype == _BOOL for number in numbers
    )
    return _WIDEST if widens and dtype not in _FLOATS else dtype


def _empty(shape: _Shape) -> Any:
    """An array that takes no memory, so that NumPy can work out the shape of a view."""
    return np.broadcast_to(np.uint8(0), shape)


def _broadcast(shapes: Mapping[str, _Shape], **_: Any) -> _Shape:
    return np.broadcast_shapes(*set(map(tuple, shapes.values())))


def _replaced(shape: _Shape, axis: int, *lengths: int) -> _Shape:
    axis = range(len(shape))[axis]
    return [*shape[:axis], *lengths, *shape[axis + 1 :]]


def _inserted(shape: _Shape, axis: int, length: int) -> _Shape:
    axis = range(len(shape) + 1)[axis]
    return [*shape[:axis], length, *shape[axis:]]


def _reduced(shapes: Mapping[str, _Shape], keepdims: bool, axis: Any = None) -> _Shape:
    x = shapes["x"]
    axes = range(len(x)) if axis is None else [number % len(x) for number in axis]
    return [1 if n in axes else length for n, length in enumerate(x) if keepdims or n not in axes]


def _concatenated(shapes: Mapping[str, _Shape], axis: Any = (0,)) -> _Shape:
    if axis is None:
        return [sum(map(math.prod, shapes.values()))]
    length = sum(shape[axis[0]] for shape in shapes.values())
    return _replaced(shapes["arrays[0]"], axis[0], length)


def _taken(shapes: Mapping[str, _Shape], axis: Any = None) -> _Shape:
    indices = shapes["indices"]
    return indices if axis is None else _replaced(shapes["x"], axis[0], *indices)


def _taken_along(shapes: Mapping[str, _Shape], axis: int = -1) -> _Shape:
    return _broadcast({**shapes, "x": _replaced(shapes["x"], axis, 1)})


_OF_KIND: dict[str, Callable[..., _Shape]] = {
    "Unary": _broadcast,
    "Binary": _broadcast,
    "Clip": _broadcast,
    "Reduction": _reduced,
}
# From the shapes of an operator's inputs, and its parameters, to the shape of its outputs.
_SHAPES: dict[str, Callable[..., _Shape]] = {
    "flip": _broadcast,
    "softmax": _broadcast,
    "log_softmax": _broadcast,
    "reshape": lambda given, shape: _empty([math.prod(given["x"])]).reshape(shape).shape,
    "broadcast_to": lambda _, shape: shape,
    "permute_dims": lambda given, axes: [given["x"][axis] for axis in axes],
    "getitem": lambda given, key=(): _empty(given["x"])[key].shape,
    "concat": _concatenated,
    "stack": lambda given, axis=(0,): _inserted(given["arrays[0]"], axis[0], len(given)),
    "take": _taken,
    "take_along_axis": _taken_along,
    "top_k": lambda given, k, axis=-1: _replaced(given["x"], axis, k),
    "one_hot": lambda given, classes, axis=-1, **_: _inserted(given["index"], axis, classes),
}
_SHAPES |= {
    field.name: _OF_KIND[field.message_type.name]
    for field in messages.Node.DESCRIPTOR.fields
    if field.message_type and field.message_type.name in _OF_KIND
}
OPERATORS = frozenset(_SHAPES)
