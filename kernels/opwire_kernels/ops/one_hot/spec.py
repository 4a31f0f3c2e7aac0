"""Rules and result shapes of one-hot indexing."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opwire_kernels import checks
from opwire_kernels.errors import RejectedError
from opwire_kernels.operators import Problem
from opwire_kernels.tensors import ALL_DTYPES, INT32, INT64, MAX_RANK, TensorSpec
from opwire_kernels.tolerance import EXACT, Tolerance

INDEX_DTYPES = (INT32, INT64)
INDEX_WORK = 8  # A scattered access costs about as much as moving this many elements.


@dataclass(frozen=True)
class OneHot(Problem):
    """Kernels see `x` as [outer, length, inner], and `index` as [outer, inner]."""

    x: TensorSpec
    index: TensorSpec
    axis: int
    result: TensorSpec

    @cached_property
    def length(self) -> int:
        return self.x.shape[self.axis]

    @cached_property
    def inner(self) -> int:
        return math.prod(self.x.shape[self.axis + 1 :])

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (self.result,)

    @property
    def work(self) -> int:
        return self.index.size * INDEX_WORK + self.result.size

    @property
    def tolerance(self) -> Tolerance:
        return EXACT

    def bad_index(self, position: int, value: int) -> RejectedError:
        """The error for the first bad element of `index`, the same on every device."""
        where = ", ".join(map(str, np.unravel_index(position, self.index.shape)))
        return RejectedError(
            f"index[{where}] is {value}; it must be 0 to {self.length - 1}, since axis "
            f"{self.axis} of x has length {self.length}"
        )


def check_get(x: TensorSpec, index: TensorSpec, *, axis: int) -> OneHot:
    axis = _check_indexing(x, index, axis)
    return OneHot(x, index, axis, _picked(x, axis))


def check_set(x: TensorSpec, index: TensorSpec, values: TensorSpec, *, axis: int) -> OneHot:
    axis = _check_indexing(x, index, axis)
    checks.require_same_dtype("values", values, "x", x)
    checks.require_shape(
        "values", values, _picked(x, axis).shape, f"the shape of x with axis {axis} set to 1"
    )
    return OneHot(x, index, axis, x)


def _check_indexing(x: TensorSpec, index: TensorSpec, axis: int) -> int:
    checks.require_dtype("x", x, ALL_DTYPES)
    checks.require_rank_between("x", x, 2, MAX_RANK)
    if not -x.rank <= axis < x.rank:
        raise RejectedError(
            f"axis is {axis}; it must be {-x.rank} to {x.rank - 1}, since x has shape {x.shape}"
        )
    axis %= x.rank
    checks.require_filled("x", x.shape, empty_batch=axis != 0)
    checks.require_dtype("index", index, INDEX_DTYPES)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    checks.require_shape("index", index, shape, f"the shape of x without axis {axis}")
    return axis


def _picked(x: TensorSpec, axis: int) -> TensorSpec:
    return TensorSpec((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
