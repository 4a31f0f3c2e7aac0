"""The array operators in plain NumPy, on whole arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwire_kernels.plugins.stepwise import ArrayProblem
from opwire_kernels.tensors import BFLOAT16, BOOL, FLOAT16, FLOAT64, FLOATS, UINT8, Array


def compute(name: str, problem: ArrayProblem, *inputs: Any) -> tuple[Array, ...]:
    parameters = dict(problem.parameters)
    if name in _MOVING:
        results = _MOVING[name](problem, *inputs, **parameters)
    else:
        scalars = parameters.pop("scalars", [None] * len(inputs))
        operands = [_widened(x) if n is None else n for x, n in zip(inputs, scalars, strict=True)]
        results = (_COMPUTING.get(name) or getattr(np, name))(*operands, **parameters)
    results = results if isinstance(results, tuple) else (results,)
    pairs = zip(results, problem.outputs, strict=True)
    return tuple(np.array(result).astype(spec.dtype) for result, spec in pairs)


def _widened(x: Array) -> Array:
    if x.dtype == BOOL:
        return np.asarray(x.view(UINT8) != 0)
    return x.astype(np.float32) if x.dtype in (FLOAT16, BFLOAT16) else x


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, **parameters: function(x.astype(FLOAT64), **parameters)


def _sum(x: Array, **parameters: Any) -> Any:
    return x.sum(dtype=FLOAT64 if x.dtype in FLOATS else np.int64, **parameters)


def _mean(x: Array, **parameters: Any) -> Any:
    return x.sum(**parameters) / np.ones_like(x).sum(**parameters)


def _log_softmax(x: Array, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _require_within(problem: ArrayProblem, indices: Array, good: Array) -> None:
    if problem.judge and problem.outputs[0].size and not good.all():
        position = np.argmin(good)
        problem.judge(np.array([position, indices.reshape(-1)[position]]))


def _taking(function: Callable[..., Any]) -> Callable[..., Any]:
    def take(problem: ArrayProblem, x: Array, indices: Array, axis: int | None) -> Any:
        if not problem.outputs[0].size:
            return np.empty(problem.outputs[0].shape, x.dtype)
        length, indices = x.size if axis is None else x.shape[axis], indices.astype(np.int64)
        _require_within(problem, indices, (-length <= indices) & (indices < length))
        return function(x, indices, axis)

    return take


def _one_hot(problem: ArrayProblem, index: Array, classes: int, axis: int, ignore: Any) -> Any:
    index = index.astype(np.int64)
    # NumPy would compare each element with None in Python, and hold the GIL throughout.
    ignored = np.zeros(index.shape, BOOL) if ignore is None else np.asarray(index == ignore)
    _require_within(problem, index, ignored | ((index >= 0) & (index < classes)))
    hot = (index[..., None] == np.arange(classes)) & ~ignored[..., None]
    return np.moveaxis(hot, -1, axis)


def _top_k(_: ArrayProblem, x: Array, k: int, axis: int) -> tuple[Array, Array]:
    """Sorts the reversed lines and reverses again, so that among ties the lower index is first."""
    rising = np.argsort(np.flip(_widened(x), axis), axis, kind="stable")
    indices = np.take(x.shape[axis] - 1 - np.flip(rising, axis), np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def _joining(function: Callable[..., Any]) -> Callable[..., Any]:
    def join(problem: ArrayProblem, *arrays: Array, axis: int | None) -> Any:
        dtype = problem.outputs[0].dtype
        return function(
            [x if x.dtype == dtype else _widened(x).astype(dtype) for x in arrays], axis
        )

    return join


# These operators move elements without changing their bits.
_MOVING: dict[str, Callable[..., Any]] = {
    "reshape": lambda _, x, shape: x.reshape(shape),
    "broadcast_to": lambda _, x, shape: np.broadcast_to(x, shape),
    "permute_dims": lambda _, x, axes, source: x.transpose(axes),
    "flip": lambda _, x, axis: np.flip(x, axis),
    "getitem": lambda _, x, key: x[key],
    "concat": _joining(np.concatenate),
    "stack": _joining(np.stack),
    "take": _taking(np.take),
    "take_along_axis": _taking(np.take_along_axis),
    "one_hot": _one_hot,
    "top_k": _top_k,
}
# An operator in neither table is NumPy's function of the same name.
_COMPUTING: dict[str, Callable[..., Any]] = {
    "bitwise_invert": np.invert,
    "floor": lambda x: np.floor(x) if x.dtype in FLOATS else x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": _in_float64(lambda x: 1 / (1 + np.exp(-x))),
    "silu": _in_float64(lambda x: x / (1 + np.exp(-x))),
    "sum": _sum,
    "mean": _in_float64(_mean),
    "softmax": _in_float64(lambda x, axis: np.exp(_log_softmax(x, axis))),
    "log_softmax": _in_float64(_log_softmax),
}
