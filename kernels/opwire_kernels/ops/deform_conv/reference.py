"""Deformable convolution in plain NumPy: positions in float32, everything else in float64.

Sampled values have the axes [N, DG, IC/DG, tap, output pixel].
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from opwire_kernels.ops.deform_conv.spec import DeformConv
from opwire_kernels.tensors import Array


@dataclass(frozen=True)
class _Corner:
    index: Array  # Into the flat x.
    inside: Array
    value: Array
    factor: Array


class _Taps:
    def __init__(self, problem: DeformConv, x: Array, offset: Array, mask: Array | None) -> None:
        window = problem.window
        height, width = window.input
        shape = problem.batch, problem.deformable_groups, 1, window.taps, window.output_pixels
        u, v = (_coordinates(problem, offset, axis).reshape(shape) for axis in (0, 1))
        self.live = (u > -1) & (u < height) & (v > -1) & (v < width)
        self.mask = np.ones(shape) if mask is None else mask.astype(float).reshape(shape)
        top, self.a = np.divmod(np.where(self.live, u, 0), 1)
        left, self.b = np.divmod(np.where(self.live, v, 0), 1)
        planes = np.arange(problem.batch * problem.channels).reshape(
            *shape[:2], problem.depth, 1, 1
        )
        self.corners = []
        for i, j in itertools.product((0, 1), repeat=2):
            row, column = top.astype(np.int64) + i, left.astype(np.int64) + j
            inside = self.live & (row >= 0) & (row < height) & (column >= 0) & (column < width)
            index = np.where(inside, (planes * height + row) * width + column, 0)
            value = np.where(inside, x.reshape(-1)[index].astype(float), 0)
            factor = (self.a if i else 1 - self.a) * (self.b if j else 1 - self.b)
            self.corners.append(_Corner(index, inside, value, factor))
        self.samples = np.sum([corner.factor * corner.value for corner in self.corners], axis=0)


def forward(
    problem: DeformConv,
    x: Array,
    weight: Array,
    offset: Array,
    mask: Array | None,
    bias: Array | None,
) -> Array:
    y = _filters(problem, weight) @ _columns(problem, x, offset, mask)
    if bias is not None:
        y += bias.astype(float).reshape(problem.groups, -1, 1)
    return _results(problem, y)[0]


def backward_data(
    problem: DeformConv, x: Array, weight: Array, offset: Array, mask: Array | None, grad: Array
) -> tuple[Array, ...]:
    taps = _Taps(problem, x, offset, mask)
    column_grad = _filters(problem, weight).swapaxes(1, 2) @ _by_group(problem, grad)
    t = np.where(taps.live, column_grad.reshape(taps.samples.shape), 0)

    x_grad = np.zeros(x.size)
    for corner in taps.corners:
        terms = np.where(corner.inside, t * taps.mask * corner.factor, 0)
        x_grad += np.bincount(corner.index.ravel(), terms.ravel(), x.size)

    x00, x01, x10, x11 = (corner.value for corner in taps.corners)
    slopes = (
        (1 - taps.b) * (x10 - x00) + taps.b * (x11 - x01),
        (1 - taps.a) * (x01 - x00) + taps.a * (x11 - x10),
    )
    offset_grad = np.stack([(t * taps.mask * slope).sum(axis=2) for slope in slopes], axis=3)
    return _results(problem, x_grad, offset_grad, (t * taps.samples).sum(axis=2))


def backward_filter(
    problem: DeformConv, x: Array, offset: Array, mask: Array | None, grad: Array
) -> Array:
    per_sample = _by_group(problem, grad) @ _columns(problem, x, offset, mask).swapaxes(2, 3)
    return _results(problem, _filters(problem, per_sample.sum(axis=0)))[0]


def _coordinates(problem: DeformConv, offset: Array, axis: int) -> Array:
    window = problem.window
    tap = np.indices(window.filter)[axis].reshape(-1, 1)
    pixel = np.indices(window.output)[axis].reshape(1, -1)
    start = pixel * window.stride[axis] - window.padding[axis] + tap * window.dilation[axis]
    shift = offset[:, axis::2].reshape(-1, *start.shape)
    return np.asarray(start.astype(np.float32) + shift.astype(np.float32), float)


def _columns(problem: DeformConv, x: Array, offset: Array, mask: Array | None) -> Array:
    taps = _Taps(problem, x, offset, mask)
    return _by_group(problem, taps.mask * taps.samples)


def _by_group(problem: DeformConv, array: Array) -> Array:
    pixels = problem.window.output_pixels
    rows = math.prod(array.shape[1:]) // (problem.groups * pixels)
    return array.reshape(problem.batch, problem.groups, rows, pixels).astype(float)


def _filters(problem: DeformConv, weight: Array) -> Array:
    """[G, OC/G, IC/G * taps], flipped if the call says so."""
    by_tap = weight.astype(float).reshape(-1, problem.window.taps)
    ordered = by_tap[:, ::-1] if problem.flip else by_tap
    return ordered.reshape(problem.groups, -1, problem.filter_size)


def _results(problem: DeformConv, *arrays: Array) -> tuple[Array, ...]:
    return tuple(
        array.reshape(result.shape).astype(result.dtype)
        for array, result in zip(arrays, problem.outputs, strict=True)
    )
