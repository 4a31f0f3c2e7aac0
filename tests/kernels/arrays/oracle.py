"""What NumPy 2 gives for a call, and random calls to ask it about. No code of ours is used here."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opwire_kernels.tensors import ALL_DTYPES, BFLOAT16

DTYPES = [dtype for dtype in ALL_DTYPES if dtype != BFLOAT16]  # NumPy has no rules for that one.
UNARY = "negative abs round floor sqrt exp log tanh relu sigmoid silu logical_not bitwise_invert"
BINARY = (
    "add subtract multiply divide maximum minimum equal not_equal less less_equal greater "
    "greater_equal logical_and logical_or bitwise_and bitwise_or"
)
_SPECIAL = [0.0, -0.0, np.nan, np.inf, -np.inf, 0.5, -1.5, 2.5, 0.1]
_PRECISION = {"float16": 2e-3, "bfloat16": 1e-2, "float32": 2e-5, "float64": 1e-12}
_ROUNDED = {"exp", "log", "tanh", "sigmoid", "silu", "sum", "mean", "softmax", "log_softmax"}


def _through_float64(function):
    def compute(x, **parameters):
        return function(x.astype(np.float64), **parameters).astype(
            np.exp(x[:0] if x.ndim else x).dtype
        )

    return compute


def _log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _sum(x, **parameters):
    if x.dtype.kind == "f":
        return x.sum(dtype=np.float64, **parameters).astype(x.dtype)
    return x.sum(**parameters).astype(np.int64)  # opwire has no uint64.


def _mean(x, **parameters):
    mean = x.sum(dtype=np.float64, **parameters) / np.ones(x.shape).sum(**parameters)
    return mean.astype(x.dtype if x.dtype.kind == "f" else np.float64)


def _top_k(x, k, axis=-1):
    def best(line):
        values = line.tolist()
        order = sorted(range(len(values)), key=lambda n: _rank(values[n]), reverse=True)
        return order[:k]  # Python's sort keeps equal elements in order, also in reverse.

    lines = np.moveaxis(x, axis, -1)
    indices = [best(lines[position]) for position in np.ndindex(lines.shape[:-1])]
    indices = np.moveaxis(np.array(indices, np.int64).reshape(*lines.shape[:-1], k), -1, axis)
    return np.take_along_axis(x, indices, axis), indices


def _rank(value):
    return (1, 0) if value != value else (0, value)


def _one_hot(index, classes, axis=-1, dtype="float32", ignore=None):
    hot = np.zeros((*index.shape, classes), dtype)
    for position in np.ndindex(index.shape):
        hot[position][int(index[position]) % classes] = int(index[position]) != ignore
    return np.moveaxis(hot, -1, axis)


def _where(condition, x1, x2):
    dtype = np.result_type(x1, x2)  # numpy.where would wrap a number that is out of range.
    return np.where(condition, np.array(x1, dtype), np.array(x2, dtype))


def _clip(x, min=None, max=None):  # noqa: A002
    return x if min is None and max is None else np.clip(x, min, max)


_FUNCTIONS = {
    "reshape": lambda x, shape: x.reshape(shape),
    "getitem": lambda x, key: x[key],
    "where": _where,
    "clip": _clip,
    "relu": lambda x: np.maximum(x, x.dtype.type(0)),
    "sigmoid": _through_float64(lambda x: 1 / (1 + np.exp(-x))),
    "silu": _through_float64(lambda x: x / (1 + np.exp(-x))),
    "softmax": _through_float64(lambda x, axis=-1: np.exp(_log_softmax(x, axis))),
    "log_softmax": _through_float64(_log_softmax),
    "sum": _sum,
    "mean": _mean,
    "top_k": _top_k,
    "one_hot": _one_hot,
}


def expected(name, **arguments):
    """A tuple of results. Raises what NumPy raises."""
    by_position = [key for key in ("x", "x1", "x2", "arrays") if key in arguments]
    first = [] if name in _FUNCTIONS else [arguments.pop(key) for key in by_position]
    with np.errstate(all="ignore"):
        results = (_FUNCTIONS.get(name) or getattr(np, name))(*first, **arguments)
    return tuple(map(np.asarray, results if isinstance(results, tuple) else [results]))


def assert_matches(name, results, wanted, scale=1.0):
    """`scale` is the size of the terms of a sum, which may cancel."""
    for result, array in zip(
        results if isinstance(results, tuple) else [results], wanted, strict=True
    ):
        assert (result.shape, result.dtype) == (array.shape, array.dtype)
        precision = _PRECISION.get(array.dtype.name)
        if precision:
            result, array = result.astype(np.float64), array.astype(np.float64)
        if precision and name in _ROUNDED:
            np.testing.assert_allclose(result, array, rtol=precision, atol=precision * scale)
        else:
            np.testing.assert_array_equal(result, array)


def engine_arguments(arguments):
    """The client sends a Python number under another name than a tensor."""
    operands = ("x1", "x2", "min", "max")
    return {
        f"{name}_number" if name in operands and type(value) in (int, float) else name: value
        for name, value in arguments.items()
    }


def shapes(least_rank=0):
    lengths = st.sampled_from([2, 3, 1, 2, 3, 4, 1, 5, 19, 0])
    ranked = st.lists(lengths, min_size=least_rank, max_size=4).map(tuple)
    return ranked.filter(lambda shape: np.prod(shape) < 1500)


def filled(seed, shape, dtype):
    """Many ties. Half the float arrays have NaN and infinities, and integers reach their limits."""
    chance, dtype = np.random.default_rng(seed), np.dtype(dtype)
    values = chance.integers(-6, 7, shape)
    if dtype.kind == "b":
        return np.asarray(values > 0)
    if dtype.kind in "iu":
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        values, special = values * 0.37, _SPECIAL
    is_special = chance.random(shape) < seed % 2 * 0.15
    return np.where(is_special, chance.choice(special, shape), values).astype(dtype)


def tensors(shape, dtypes=DTYPES):
    shape = st.just(shape) if isinstance(shape, tuple) else shape
    return st.builds(filled, st.integers(0, 999), shape, st.sampled_from(dtypes))


NUMBERS = st.sampled_from([0, 1, -3, 200, 70000, 2**40, 0.1, -2.5, 1e300, float("nan")])


@st.composite
def _broadcasting(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(length if draw(st.integers(0, 2)) < 2 else 1 for length in kept)


def _axis(rank):
    return st.integers(-rank, rank - 1)


def _axes(rank):
    return st.none() | arrays.valid_tuple_axes(rank) | (_axis(rank) if rank else st.none())


def _indices(draw, shape, lowest, length):
    dtype = draw(st.sampled_from(["int64", "int32", "int8", "uint8", "uint16"]))
    lowest, length = max(lowest, np.iinfo(dtype).min), min(length, np.iinfo(dtype).max)
    return np.random.default_rng(draw(st.integers(0, 99))).integers(lowest, length, shape, dtype)


@st.composite
def calls(draw, name):
    """The client's keyword arguments. Shapes fit each other, but dtypes may be refused."""
    needs_axis = name in ("take_along_axis", "top_k", "softmax", "log_softmax", "concat")
    shape = draw(shapes(least_rank=needs_axis))
    x, rank = draw(tensors(shape)), len(shape)
    operand = tensors(_broadcasting(shape)) | NUMBERS
    axis = draw(_axis(rank)) if rank else None
    if name in UNARY.split():
        return {"x": x}
    if name in [*BINARY.split(), "where"]:
        x1, x2 = draw(st.permutations([draw(tensors(_broadcasting(shape))), draw(operand)]))
        return {"x1": x1, "x2": x2} | ({"condition": x} if name == "where" else {})
    match name:
        case "clip":
            return {"x": x, "min": draw(operand | st.none()), "max": draw(operand | st.none())}
        case "sum" | "mean" | "max" | "min":
            return {"x": x, "axis": draw(_axes(rank)), "keepdims": draw(st.booleans())}
        case "argmax" | "argmin":
            axis = draw(st.sampled_from([axis, None]))
            return {"x": x, "axis": axis, "keepdims": draw(st.booleans())}
        case "softmax" | "log_softmax":
            return {"x": x, "axis": axis}
        case "reshape":
            lengths = draw(st.permutations([*shape, 1]))
            return {"x": x, "shape": (-1, *lengths[2:]) if draw(st.booleans()) else tuple(lengths)}
        case "broadcast_to":
            return {"x": draw(tensors(_broadcasting(shape))), "shape": shape}
        case "permute_dims":
            return {"x": x, "axes": tuple(draw(st.permutations(range(-rank, 0))))}
        case "flip":
            return {"x": x, "axis": draw(_axes(rank))}
        case "getitem":
            return {
                "x": x,
                "key": draw(arrays.basic_indices(shape, allow_newaxis=True, max_dims=7)),
            }
        case "stack":
            others = draw(st.lists(tensors(shape), max_size=3))
            return {"arrays": [x, *others], "axis": draw(_axis(rank + 1))}
        case "one_hot":
            classes, ignore = draw(st.integers(1, 9)), draw(st.sampled_from([None, 1, 99]))
            index = _indices(draw, shape, 0, classes)
            index[index == 2] = ignore or 2
            given = {"classes": classes, "axis": draw(_axis(rank + 1)), "ignore": ignore}
            return {"index": index, "dtype": draw(st.sampled_from(DTYPES)).name, **given}
        case "take":
            axis = draw(st.sampled_from([axis, None]))
            length = x.size if axis is None else shape[axis]
            picks = draw(shapes())[:2] if length else (0,)
            return {"x": x, "indices": _indices(draw, picks, -length, length or 1), "axis": axis}
        case "top_k":
            return {"x": x, "k": draw(st.integers(0, shape[axis])), "axis": axis}
    other = list(shape)
    other[axis] = draw(st.integers(0, 5))
    if name == "concat":
        others = draw(st.lists(tensors(tuple(other)), max_size=3))
        return {"arrays": [x, *others], "axis": draw(st.sampled_from([axis, axis, None]))}
    assert name == "take_along_axis"
    other = [draw(st.sampled_from([n, n, 1] if n != 1 else [1, 3])) for n in other]
    other[axis] *= bool(shape[axis])
    indices = _indices(draw, other, -shape[axis], shape[axis] or 1)
    return {"x": x, "indices": indices, "axis": axis}
