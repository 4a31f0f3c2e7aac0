"""Arithmetic, comparisons and logic: each result depends on one element of each operand."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opwire_kernels.errors import RejectedError
from opwire_kernels.ops.arrays import axes, dtypes
from opwire_kernels.ops.arrays.pieces import each_element
from opwire_kernels.plugins.stepwise import ArrayProblem, Loop
from opwire_kernels.tensors import BOOL, FLOAT16, FLOAT64, FLOATS, INT64, DType, TensorSpec

_Number: TypeAlias = float | None


@dataclass(frozen=True)
class _Function:
    # The name of a ufunc that NumPy and CuPy both have, or a function of (xp, *operands, out=).
    compute: str | Callable[..., object]
    # Maps the operands' promoted dtype to the dtype that they are converted to.
    dtype: Callable[[DType], DType] = lambda dtype: dtype
    gives_bool: bool = False
    temporaries: int = 0  # How many temporary arrays `compute` makes.
    cost: int = 4


def _numeric(dtype: DType) -> DType:
    if dtype == BOOL:
        raise RejectedError(
            "bools cannot be negated or subtracted; use ~ or not_equal, or cast them"
        )
    return dtype


def _integral(dtype: DType) -> DType:
    if dtype in FLOATS:
        raise RejectedError(
            f"it works on bools and integers, not on {dtype}. Python applies & and | before < and "
            ">, so write (x > 0) & (x < 1)"
        )
    return dtype


def _rounding(name: str) -> Callable[..., object]:
    def compute(xp: Any, x: Any, out: Any) -> object:
        return getattr(xp, name)(x, out=out) if x.dtype in FLOATS else xp.copyto(out, x)

    return compute


def _relu(xp: Any, x: Any, out: Any) -> None:
    xp.maximum(x, x.dtype.type(0), out=out)


def _over_one_plus_exp(xp: Any, numerator: Any, x: Any, out: Any) -> None:
    xp.exp(xp.negative(x, out=out), out=out)
    xp.divide(numerator, xp.add(out, x.dtype.type(1), out=out), out=out)


def _sigmoid(xp: Any, x: Any, out: Any) -> None:
    _over_one_plus_exp(xp, x.dtype.type(1), x, out)


def _silu(xp: Any, x: Any, out: Any) -> None:
    _over_one_plus_exp(xp, x, x, out)


def _clip(xp: Any, x: Any, lowest: Any, highest: Any, out: Any) -> None:
    xp.minimum(xp.maximum(x, lowest, out=out), highest, out=out)


def _where(xp: Any, condition: Any, x1: Any, x2: Any, out: Any) -> None:
    xp.copyto(out, xp.where(condition, x1, x2))


_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

BINARY = {
    **{name: _Function(name) for name in ("add", "multiply", "maximum", "minimum")},
    "subtract": _Function("subtract", _numeric),
    "divide": _Function("divide", lambda dtype: dtype if dtype in FLOATS else FLOAT64),
    **{name: _Function(name, gives_bool=True) for name in _COMPARISONS},
    **{name: _Function(name, lambda _: BOOL) for name in ("logical_and", "logical_or")},
    **{name: _Function(name, _integral) for name in ("bitwise_and", "bitwise_or")},
}
UNARY = {
    "negative": _Function("negative", _numeric),
    "abs": _Function("absolute"),
    "round": _Function(_rounding("rint"), lambda dtype: FLOAT16 if dtype == BOOL else dtype),
    "floor": _Function(_rounding("floor")),
    **{name: _Function(name, dtypes.floating, cost=16) for name in ("sqrt", "exp", "log", "tanh")},
    "relu": _Function(_relu),
    "sigmoid": _Function(_sigmoid, dtypes.floating, cost=16),
    "silu": _Function(_silu, dtypes.floating, cost=16),
    "logical_not": _Function("logical_not", lambda _: BOOL),
    "bitwise_invert": _Function("invert", _integral),
}


def check_unary(name: str, x: TensorSpec) -> ArrayProblem:
    function = UNARY[name]
    return _problem(function, function.dtype(x.dtype), {"x": x})


def check_binary(
    name: str,
    x1: TensorSpec | None,
    x2: TensorSpec | None,
    *,
    x1_number: _Number = None,
    x2_number: _Number = None,
) -> ArrayProblem:
    function = BINARY[name]
    operands = {"x1": _operand("x1", x1, x1_number), "x2": _operand("x2", x2, x2_number)}
    dtype = function.dtype(_promoted(operands))
    # Unlike arithmetic, a comparison takes numbers beyond the array's range.
    if function.gives_bool:
        numbers = [each for each in operands.values() if not isinstance(each, TensorSpec)]
        dtype = next(
            wide
            for wide in (dtype, INT64, FLOAT64)
            if all(dtypes.holds(wide, number) for number in numbers)
        )
    return _problem(function, dtype, operands)


def check_where(
    condition: TensorSpec,
    x1: TensorSpec | None,
    x2: TensorSpec | None,
    *,
    x1_number: _Number = None,
    x2_number: _Number = None,
) -> ArrayProblem:
    choices = {"x1": _operand("x1", x1, x1_number), "x2": _operand("x2", x2, x2_number)}
    function = _Function(_where, temporaries=1, cost=8)
    return _problem(function, _promoted(choices), {"condition": condition, **choices})


def check_clip(
    x: TensorSpec,
    lowest: TensorSpec | None,
    highest: TensorSpec | None,
    *,
    min_number: _Number = None,
    max_number: _Number = None,
) -> ArrayProblem:
    given = {"x": (x, None), "min": (lowest, min_number), "max": (highest, max_number)}
    operands = {name: _operand(name, *pair) for name, pair in given.items() if pair != (None, None)}
    dtype = _promoted(operands)
    # A bound that is left out, or lies beyond every integer of the dtype, changes nothing.
    for name, limit, tighter in zip(("min", "max"), _limits(dtype), (max, min), strict=True):
        bound = operands.pop(name, limit)
        operands[name] = bound if isinstance(bound, TensorSpec) else tighter(bound, limit)
    return _problem(_Function(_clip), dtype, operands)


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype in FLOATS:
        return -math.inf, math.inf
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _operand(name: str, tensor: TensorSpec | None, number: _Number) -> TensorSpec | float:
    if tensor is not None and number is not None:
        raise RejectedError(f"{name} and {name}_number are both given; only one may be")
    if (operand := number if tensor is None else tensor) is None:
        raise RejectedError(f"{name} is missing; it must be a tensor or a number")
    return operand


def _promoted(operands: Mapping[str, TensorSpec | float]) -> DType:
    return dtypes.promote(
        (each.dtype for each in operands.values() if isinstance(each, TensorSpec)),
        (each for each in operands.values() if not isinstance(each, TensorSpec)),
    )


def _problem(
    function: _Function, dtype: DType, operands: Mapping[str, TensorSpec | float]
) -> ArrayProblem:
    """The operands are in the order of the operator's inputs, and are converted to `dtype`."""
    tensors = {name: each for name, each in operands.items() if isinstance(each, TensorSpec)}
    shape = axes.broadcast({name: tensor.shape for name, tensor in tensors.items()})
    result = TensorSpec(shape, BOOL if function.gives_bool else dtype)
    scalars = [
        None if isinstance(each, TensorSpec) else dtypes.scalar(name, each, dtype)
        for name, each in operands.items()
    ]
    working = {name: BOOL if name == "condition" else dtypes.working(dtype) for name in operands}
    computed = dtypes.working(result.dtype)

    def on_piece(xp: Any, out: Any, *pieces: Any) -> None:
        loaded = [
            piece if scalar is not None else dtypes.load(piece, wanted)
            for piece, scalar, wanted in zip(pieces, scalars, working.values(), strict=True)
        ]
        target = out if out.dtype == computed else xp.empty(out.shape, computed)
        if isinstance(function.compute, str):
            getattr(xp, function.compute)(*loaded, out=target)
        else:
            function.compute(xp, *loaded, out=target)
        if target is not out:
            dtypes.store(xp, target, out)

    def loops(xp: Any, size: int, *arrays: Any) -> Iterator[Loop]:
        *inputs, out = arrays
        given = [x if scalar is None else scalar for x, scalar in zip(inputs, scalars, strict=True)]
        return each_element(xp, size, functools.partial(on_piece, xp), given, out)

    loading = sum(dtypes.load_bytes(each.dtype, working[name]) for name, each in tensors.items())
    computing = (function.temporaries + (computed != result.dtype)) * computed.itemsize
    return ArrayProblem(
        (result,),
        loops,
        {"scalars": scalars},
        result.size,
        function.cost,
        loading + computing,
        dtypes.tolerance(result.dtype),
    )
