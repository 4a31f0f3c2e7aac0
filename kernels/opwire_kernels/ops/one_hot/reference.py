"""One-hot indexing in plain NumPy."""

import numpy as np

from opwire_kernels.ops.one_hot.spec import OneHot
from opwire_kernels.tensors import Array


def get(problem: OneHot, x: Array, index: Array) -> Array:
    return np.take_along_axis(x, _checked(problem, index), problem.axis)


def set_(problem: OneHot, x: Array, index: Array, values: Array) -> Array:
    y = x.copy()
    np.put_along_axis(y, _checked(problem, index), values, problem.axis)
    return y


def _checked(problem: OneHot, index: Array) -> Array:
    bad = np.flatnonzero((index < 0) | (index >= problem.length))
    if bad.size:
        raise problem.bad_index(int(bad[0]), int(index.flat[bad[0]]))
    return np.expand_dims(index, problem.axis)
