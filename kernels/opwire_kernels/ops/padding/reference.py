"""Padding in plain NumPy."""

import numpy as np

from opwire_kernels.ops.padding.geometry import Axis, Mode
from opwire_kernels.ops.padding.spec import Pad, PadBackward, Padding
from opwire_kernels.tensors import Array, as_bits, bits_dtype


def pad(problem: Pad, x: Array) -> Array:
    if problem.mode == Mode.CONSTANT:
        y = np.full(problem.padded.shape, problem.fill, bits_dtype(x.dtype))
        y[_body(problem)] = as_bits(x)
        return y.view(x.dtype)
    return x[_sources(problem)]


def pad_backward(problem: PadBackward, grad: Array) -> Array:
    if problem.crop:
        return grad[_body(problem)].copy()
    sums = np.zeros(problem.unpadded.shape, np.float64)
    np.add.at(sums, _sources(problem), grad.astype(np.float64))
    return sums.astype(grad.dtype)


def _body(problem: Padding) -> tuple[slice, ...]:
    return tuple(slice(axis.front, axis.front + axis.length) for axis in problem.axes)


def _sources(problem: Padding) -> tuple[Array, ...]:
    """Indexes the unpadded element that each padded one repeats."""
    return np.ix_(*(_axis_sources(axis, problem.mode) for axis in problem.axes))


def _axis_sources(axis: Axis, mode: Mode) -> Array:
    index: Array = np.arange(-axis.front, axis.length + axis.back)
    last = axis.length - 1
    if mode == Mode.REPLICATE:
        return index.clip(0, last)
    if mode == Mode.WRAP:
        return index % axis.length
    if mode == Mode.SYMMETRIC:
        return np.where(index > last, 2 * last + 1 - index, np.maximum(index, -1 - index))
    return np.where(index > last, 2 * last - index, np.abs(index))
