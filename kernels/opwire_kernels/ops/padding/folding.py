"""The gradient of wide replicated borders, as a tree of sums.

One edge element may be a sum of millions of terms. Each pass shrinks the borders of one axis by
summing small groups, which spreads that work over the threads and keeps rounding errors small.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.ops.padding.geometry import Axis, Mode
from opwire_kernels.ops.padding.spec import PadBackward
from opwire_kernels.tensors import FLOAT32, FLOAT64, DType, TensorSpec, ceil_div, spec

_Tensor = TypeVar("_Tensor")


class Fold(NamedTuple):
    """A pass from [outer, source, inner] to [outer, target, inner]."""

    outer: int
    source: Axis
    target: Axis
    inner: int

    @property
    def size(self) -> int:
        return self.outer * self.target.padded_length * self.inner

    @property
    def source_size(self) -> int:
        return self.outer * self.source.padded_length * self.inner

    @property
    def most_terms(self) -> int:
        """For one element of the target."""
        source, target = self.source, self.target
        return max(
            ceil_div(source.front + 1, target.front + 1), ceil_div(source.back + 1, target.back + 1)
        )


def sum_dtype(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


@dataclass(frozen=True)
class Folding:
    max_terms: int  # The longest sum that one thread should take.

    def algorithm(self, run: Callable[..., None]) -> Algorithm:
        return Algorithm(
            "fold_borders",
            run,
            deterministic=True,
            objection=self._objection,
            workspace=self._workspace,
        )

    def passes(
        self, problem: PadBackward, grad: _Tensor, x_grad: _Tensor, scratch: tuple[_Tensor, ...]
    ) -> Iterator[tuple[Fold, _Tensor, _Tensor]]:
        """Each pass, with the tensor that it reads and the one that it writes."""
        folds = self._folds(problem)
        between = [scratch[number % 2] for number in range(len(folds) - 1)]
        return zip(folds, [grad, *between], [*between, x_grad], strict=True)

    def gather_objection(self, problem: PadBackward, target: Target) -> str | None:
        """A gather sums along each row, then over the rows."""
        if problem.mode != Mode.REPLICATE or problem.is_copy:
            return None
        if max(problem.rows.most_terms) > self.max_terms:
            return f"serves replicated borders that make sums of up to {self.max_terms} terms"
        return None

    def _objection(self, problem: PadBackward, target: Target) -> str | None:
        if problem.mode != Mode.REPLICATE or problem.is_copy:
            return "needs mode 'replicate' and a width above 0"
        return None

    def _workspace(self, problem: PadBackward, target: Target) -> tuple[TensorSpec, ...]:
        """Two buffers that passes alternate between. Results only shrink, so the first two fit."""
        partial = self._folds(problem)[:-1]
        return tuple(spec(fold.size, sum_dtype(problem.dtype)) for fold in partial[:2])

    def _folds(self, problem: PadBackward) -> list[Fold]:
        """At least two, so that no kernel has to both widen and narrow."""
        # On an axis of length 1 both borders repeat the same element, so they are joined.
        axes = [
            Axis(1, 0, axis.front + axis.back) if axis.length == 1 else axis
            for axis in problem.axes
        ]
        folds: list[Fold] = []
        while len(folds) < 2 or any(axis.has_border for axis in axes):
            number = max(range(len(axes)), key=lambda number: _border_share(axes[number]))
            source = axes[number]
            axes[number] = source._replace(
                front=self._shrunk(source.front), back=self._shrunk(source.back)
            )
            lengths = [axis.padded_length for axis in axes]
            outer, inner = math.prod(lengths[:number]), math.prod(lengths[number + 1 :])
            folds.append(Fold(outer, source, axes[number], inner))
        return folds

    def _shrunk(self, width: int) -> int:
        """The edge element is grouped with its border."""
        return ceil_div(width + 1, self.max_terms) - 1


def _border_share(axis: Axis) -> float:
    return (axis.front + axis.back) / axis.length
