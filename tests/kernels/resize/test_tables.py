"""Weights on axes too long to hold, against exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from opwire_kernels.algorithms import Target
from opwire_kernels.ops.resize import axes
from opwire_kernels.ops.resize.cpu import tables
from opwire_kernels.ops.resize.cuda import tables as cuda_tables
from opwire_kernels.ops.resize.stages import Window
from opwire_kernels.tensors import spec

LONG, LONGER = 2**35 + 3, 3 * 2**34 + 7  # Their product is far beyond 64 bits.


def nearest_exact(o, inputs, outputs):
    return {(2 * o + 1) * inputs // (2 * outputs): 1}


def linear(o, inputs, outputs):
    floor, t = divmod(Fraction((2 * o + 1) * inputs - outputs, 2 * outputs), 1)
    return {floor: 1 - t, floor + 1: t}


def area(o, inputs, outputs):
    left, right = Fraction(o * inputs, outputs), Fraction((o + 1) * inputs, outputs)
    covered = range(math.floor(left), math.ceil(right))
    return {i: (min(right, i + 1) - max(left, i)) / (right - left) for i in covered}


def antialiased_linear(o, inputs, outputs):
    near = range(o * inputs // outputs - 4, o * inputs // outputs + 5)
    gaps = {i: abs((2 * i + 1) * outputs - (2 * o + 1) * inputs) for i in near}
    weights = {i: max(1 - Fraction(gap, 2 * max(inputs, outputs)), 0) for i, gap in gaps.items()}
    return {i: weight / sum(weights.values()) for i, weight in weights.items()}


AXES = {
    nearest_exact: lambda *sizes: axes.nearest(*sizes, exact=True),
    linear: lambda *sizes: axes.interpolated(*sizes, "linear", align_corners=False),
    area: lambda *sizes: axes.area(*sizes, mixed=False),
    antialiased_linear: lambda *sizes: axes.antialiased(*sizes, "linear"),
}


def tabulate(backend, axis, window):
    """Each band's first source, count, and weights."""
    device, length = backend.device, window.length
    with device.running(Target(), lambda: None) as run:
        if backend.name == "cpu":
            shapes = [(length, np.int64), (length, np.int32), (length * window.taps, np.float32)]
            table = [device.allocate(spec(*shape)) for shape in shapes]
            firsts, counts, weights = tables.table_of(run, axis, window, table)
            return firsts, counts, weights.reshape(length, -1)
        table = device.allocate(cuda_tables.table_spec(window))
        cuda_tables.tabulate(run, axis, window, table)
    extents, weights = np.split(device.to_host(table), [8 * length])
    later_taps, firsts = np.divmod(extents.view(np.int64), 2**56)
    weights = np.hstack(weights.view(np.float32).reshape(-1, length, 4))
    return firsts, later_taps + 1, weights


@pytest.mark.parametrize("row_of", AXES, ids=lambda row_of: row_of.__name__)
@pytest.mark.parametrize("sizes", [(LONG, LONGER), (LONGER, LONG)])
@pytest.mark.parametrize("transposed", [False, True])
def test_weights_far_along_an_axis(backend, row_of, sizes, transposed):
    axis = AXES[row_of](*sizes)
    axis = axis.transpose() if transposed else axis
    window = Window(axis.targets * 6 // 7, 20, axis.taps)
    bands = zip(*tabulate(backend, axis, window), strict=True)
    for target, (first, count, weights) in enumerate(bands, window.start):
        found = dict(enumerate(weights[:count], int(first)))
        centre = target * axis.sources // axis.targets
        assert all(abs(source - centre) < 6 for source in found)
        for source in range(centre - 6, centre + 7):
            o, i = (source, target) if transposed else (target, source)
            assert found.get(source, 0) == pytest.approx(row_of(o, *sizes).get(i, 0), abs=3e-7)
