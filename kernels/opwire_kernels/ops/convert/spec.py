"""Rules and result shapes of the conversions."""

import functools
from dataclasses import dataclass

import numpy as np

from opwire_kernels import checks
from opwire_kernels.errors import RejectedError
from opwire_kernels.layouts import Layout, find_layout
from opwire_kernels.operators import Problem
from opwire_kernels.ops.convert.transposition import Transposition, find_transposition
from opwire_kernels.tensors import (
    ALL_DTYPES,
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT8,
    INT32,
    MAX_RANK,
    UINT8,
    TensorSpec,
)
from opwire_kernels.tolerance import EXACT, Tolerance

# Each pair of these has a fast path. One general kernel serves all other pairs.
COMMON_DTYPES = (FLOAT32, FLOAT16, BFLOAT16, INT8, UINT8, INT32)
_BY_NAME = {dtype.name: dtype for dtype in ALL_DTYPES}
# Demands equal values, but lets NaNs differ in their bits, since hardware picks those.
_SAME_NUMBER = Tolerance(absolute=1e-50)


@dataclass(frozen=True)
class Cast(Problem):
    x: TensorSpec
    result: TensorSpec
    scale: float
    shift: float

    @property
    def is_plain(self) -> bool:
        return self.scale == 1 and self.shift == 0

    @property
    def is_copy(self) -> bool:
        return self.is_plain and self.x.dtype == self.result.dtype

    @property
    def is_common(self) -> bool:
        return self.x.dtype in COMMON_DTYPES and self.result.dtype in COMMON_DTYPES

    @property
    def coefficients(self) -> tuple[np.float32, np.float32]:
        """Scale and shift. A plain cast adds -0.0, since +0.0 would lose the sign of a zero."""
        return np.float32(self.scale), np.float32(-0.0 if self.is_plain else self.shift)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (self.result,)

    @property
    def work(self) -> int:
        return 2 * self.x.size

    @property
    def tolerance(self) -> Tolerance:
        return _SAME_NUMBER if self.result.dtype in FLOATS and not self.is_copy else EXACT


@dataclass(frozen=True)
class Relayout(Problem):
    x: TensorSpec
    source: Layout
    target: Layout

    @functools.cached_property
    def transposition(self) -> Transposition | None:
        """None if both layouts store these elements in the same order."""
        return find_transposition(self.x, self.source, self.target)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (TensorSpec(self.target.shape(*self.source.dimensions(self.x.shape)), self.x.dtype),)

    @property
    def work(self) -> int:
        return 2 * self.x.size

    @property
    def tolerance(self) -> Tolerance:
        return EXACT


def check_cast(x: TensorSpec, *, dtype: str, scale: float = 1.0, shift: float = 0.0) -> Cast:
    checks.require_dtype("x", x, ALL_DTYPES)
    checks.require_rank_between("x", x, 1, MAX_RANK)
    checks.require_filled("x", x.shape)
    checks.require_choice("dtype", dtype, tuple(_BY_NAME))
    for name, value in (("scale", scale), ("shift", shift)):
        with np.errstate(over="ignore"):
            if not np.isfinite(np.float32(value)):
                raise RejectedError(f"{name} is {value}; it must be finite as a float32")
    return Cast(x, TensorSpec(x.shape, _BY_NAME[dtype]), scale, shift)


def check_relayout(x: TensorSpec, *, source: str, target: str) -> Relayout:
    checks.require_dtype("x", x, ALL_DTYPES)
    problem = Relayout(x, find_layout("source", source), find_layout("target", target))
    _, channels, _, _ = problem.source.check("x", x)
    if channels % problem.target.pack:
        raise RejectedError(
            f"x has shape {x.shape}, so in layout {source} its channel count is {channels}; "
            f"target {target} needs a multiple of {problem.target.pack}"
        )
    return problem
