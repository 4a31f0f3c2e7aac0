"""Hands `permute_dims` to the kernels of `relayout`, where it swaps two groups of axes."""

import functools
import math
from typing import Any

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.ops.convert.spec import Relayout, check_relayout
from opwire_kernels.plugins.stepwise import ArrayProblem
from opwire_kernels.tensors import TensorSpec


def algorithm(relayout: Algorithm) -> Algorithm:
    def run(device: Any, problem: ArrayProblem, x: Any, y: Any) -> None:
        relayout.run(device, _as_relayout(**problem.parameters), x, y)

    return Algorithm("transpose", run, deterministic=True, objection=_objection)


def _objection(problem: ArrayProblem, target: Target) -> str | None:
    if _as_relayout(**problem.parameters) is None:
        return "needs axes that swap the last group of axes with the group before it"
    return None


@functools.lru_cache(maxsize=256)
def _as_relayout(source: TensorSpec, axes: tuple[int, ...]) -> Relayout | None:
    """The relayout that does this permutation, or None if there is none.

    There is one if it turns [batch, rows, columns] into [batch, columns, rows], like NHWC to NCHW.
    """
    order = [axis for axis in axes if source.shape[axis] != 1]
    before = sorted(order)
    if not source.size or order == before:
        return None
    first_row = next(n for n, axis in enumerate(order) if axis != before[n])
    first_column = before.index(order[first_row])
    batch, rows, columns = before[:first_row], before[first_row:first_column], before[first_column:]
    if order != batch + columns + rows:
        return None
    n, h, c = (math.prod(source.shape[axis] for axis in group) for group in (batch, rows, columns))
    return check_relayout(TensorSpec((n, h, 1, c), source.dtype), source="NHWC", target="NCHW")
