"""Resizing in plain NumPy: each axis is a sparse matrix, applied in float64."""

from typing import NamedTuple

import numpy as np

from opwire_kernels.ops.resize.spec import NEAREST_MODES, Resize
from opwire_kernels.tensors import FLOATS, Array, DType


class Matrix(NamedTuple):
    """A[o, i] += weight, for arrays that broadcast to [outputs, taps]."""

    o: Array
    i: Array
    weight: Array


def resize(problem: Resize, source: Array) -> Array:
    """`resize`, or with the matrices transposed, `resize_backward`."""
    if source.size == 0:
        return np.empty(problem.result.shape, source.dtype)
    positions = problem.layout.axes.index("H"), problem.layout.axes.index("W")
    passes = list(zip(positions, problem.input_size, problem.output_size, strict=True))
    # The axis that shrinks most goes first, so that nothing between is larger than the ends.
    passes.sort(key=lambda sizes: sizes[2] / sizes[1], reverse=problem.backward)
    values = source if problem.copies else source.astype(np.float64)
    for position, inputs, outputs in passes:
        o, i, weight = map(np.ravel, np.broadcast_arrays(*_matrix(problem, inputs, outputs)))
        if problem.copies:
            values = values.take(i, position)
        elif problem.backward:
            values = _multiply(values, position, o, i, weight, inputs)
        else:
            values = _multiply(values, position, i, o, weight, outputs)
    return values if problem.copies else _narrow(values, source.dtype)


def _multiply(
    values: Array, position: int, sources: Array, targets: Array, weight: Array, length: int
) -> Array:
    taps = np.flatnonzero(weight)
    taps = taps[np.argsort(targets[taps], kind="stable")]
    products = np.moveaxis(values, position, -1)[..., sources[taps]]
    products *= weight[taps]
    reached, starts = np.unique(targets[taps], return_index=True)
    result = np.zeros((*products.shape[:-1], length))
    result[..., reached] = np.add.reduceat(products, starts, axis=-1)
    return np.moveaxis(result, -1, position)


def _narrow(values: Array, dtype: DType) -> Array:
    if dtype not in FLOATS:
        rounded = np.copysign(np.floor(np.abs(values) + 0.5), values)
        values = np.clip(rounded, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, order="C")


def _matrix(problem: Resize, inputs: int, outputs: int) -> Matrix:
    o = np.arange(outputs)[:, None]
    if problem.mode in NEAREST_MODES:
        half = int(problem.mode == "nearest-exact")
        return Matrix(o, (2 * o + half) * inputs // (2 * outputs), np.ones(1))
    if problem.mode == "area":
        return (_area_pair if problem.area_takes_pairs else _area)(o, inputs, outputs)
    if problem.antialias:
        return _antialiased(o, inputs, outputs, problem.mode)
    if problem.align_corners:
        return _interpolated(o, o * (inputs - 1), max(outputs - 1, 1), inputs, problem.mode)
    return _interpolated(o, (2 * o + 1) * inputs - outputs, 2 * outputs, inputs, problem.mode)


def _interpolated(o: Array, numerator: Array, denominator: int, inputs: int, mode: str) -> Matrix:
    floor, remainder = np.divmod(numerator, denominator)
    radius = {"linear": 1, "cubic": 2, "lanczos4": 4}[mode]
    k = np.arange(1 - radius, radius + 1)
    d = np.abs(k - remainder / denominator)
    if mode == "lanczos4":
        weight = _normalised(np.sinc(d) * np.sinc(d / 4))
    else:
        weight = 1 - d if mode == "linear" else _cubic(d, -0.75)
    return Matrix(o, np.clip(floor + k, 0, inputs - 1), weight)


def _antialiased(o: Array, inputs: int, outputs: int, mode: str) -> Matrix:
    radius = (1 if mode == "linear" else 2) * max(inputs, outputs) // outputs + 1
    i = (2 * o + 1) * inputs // (2 * outputs) + np.arange(-radius, radius + 1)
    d = np.abs((2 * i + 1) * outputs - (2 * o + 1) * inputs) / (2 * max(inputs, outputs))
    weight = np.maximum(1 - d, 0) if mode == "linear" else _cubic(d, -0.5)
    return Matrix(o, i, _normalised(weight * ((i >= 0) & (i < inputs))))


def _area(o: Array, inputs: int, outputs: int) -> Matrix:
    i = o * inputs // outputs + np.arange(inputs // outputs + 2)
    overlap = np.minimum((o + 1) * inputs, (i + 1) * outputs) - np.maximum(o * inputs, i * outputs)
    return Matrix(o, i, np.maximum(overlap, 0) / inputs)


def _area_pair(o: Array, inputs: int, outputs: int) -> Matrix:
    floor = o * inputs // outputs
    t = np.maximum((o + 1) * inputs - (floor + 1) * outputs, 0) / inputs
    return Matrix(o, np.minimum(floor + np.arange(2), inputs - 1), np.hstack([1 - t, t]))


def _cubic(d: Array, a: float) -> Array:
    near = (a + 2) * d**3 - (a + 3) * d**2 + 1
    far = a * (d**3 - 5 * d**2 + 8 * d - 4)
    return np.asarray(np.select([d <= 1, d < 2], [near, far]))


def _normalised(weight: Array) -> Array:
    return np.asarray(weight / weight.sum(axis=1, keepdims=True))
