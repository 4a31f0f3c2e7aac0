"""Rules and result shapes of matmul."""

import itertools
import math
from dataclasses import dataclass

from opwire_kernels import checks
from opwire_kernels.devices.blocks import Sizes
from opwire_kernels.errors import RejectedError
from opwire_kernels.operators import Problem
from opwire_kernels.ops.arrays.dtypes import promote
from opwire_kernels.tensors import MAX_RANK, DType, Shape, TensorSpec
from opwire_kernels.tolerance import EXACT, FLOAT_SUM, Tolerance

# The work of one more call to cuBLAS. A GPU makes one for each element of `Matmul.outer_batch`.
_WORK_TO_CALL = 1 << 16


@dataclass(frozen=True)
class Matmul(Problem):
    """c[*batch, m, n] = a[*batch, m, k] @ b[*batch, k, n], with batch axes merged where possible.

    There is always a batch axis. An operand has length 1 on the axes along which it is broadcast.
    """

    a: TensorSpec
    b: TensorSpec
    c: TensorSpec
    result: TensorSpec  # `c`, in the shape that the caller gets.

    @property
    def dtype(self) -> DType:
        return self.result.dtype

    @property
    def batch(self) -> Shape:
        return self.c.shape[:-2]

    @property
    def outer_batch(self) -> Shape:
        """`batch` with its longest axis set to 1: the axes that one batched call cannot cover."""
        longest = self.batch.index(max(self.batch))
        return (*self.batch[:longest], 1, *self.batch[longest + 1 :])

    @property
    def sizes(self) -> Sizes:
        return Sizes(math.prod(self.batch), self.c.shape[-2], self.c.shape[-1], self.a.shape[-1])

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (self.result,)

    @property
    def work(self) -> int:
        more_calls = math.prod(self.outer_batch) - 1
        return math.prod(self.sizes) + self.sizes.elements + more_calls * _WORK_TO_CALL

    @property
    def tolerance(self) -> Tolerance:
        return FLOAT_SUM.get(self.dtype, EXACT)


def check(x1: TensorSpec, x2: TensorSpec) -> Matmul:
    checks.require_rank_between("x1", x1, 1, MAX_RANK)
    checks.require_rank_between("x2", x2, 1, MAX_RANK)
    came = f"x1 has shape {x1.shape} and x2 has shape {x2.shape}"
    # A vector is a row on the left and a column on the right, and the result lacks that axis.
    rows, columns = x1.shape[-2:-1], x2.shape[-1:] if x2.rank > 1 else ()
    m, n, k = math.prod(rows), math.prod(columns), x1.shape[-1]
    if x2.shape[-2:][0] != k:
        axis = "second last" if columns else "only"
        raise RejectedError(
            f"{came}; the {axis} axis of x2 must have length {k}, as the last of x1"
        )

    rank = max(x1.rank, x2.rank)
    first, second = (((1,) * (rank - x.rank) + x.shape)[:-2] for x in (x1, x2))
    if any(p != q and 1 not in (p, q) for p, q in zip(first, second, strict=True)):
        raise RejectedError(
            f"{came}; their batch axes, {x1.shape[:-2]} and {x2.shape[:-2]}, must broadcast"
        )
    dtype = promote((x1.dtype, x2.dtype))
    result = TensorSpec((*_broadcast(first, second), *rows, *columns), dtype)

    axes = _merge_axes(first, second)
    # These matrices of x1 all multiply the same one of x2, so stack them into a taller one.
    if axes and axes[-1][1] == 1:
        m *= axes.pop()[0]
    first, second = zip(*axes or [(1, 1)], strict=True)
    a, b = TensorSpec((*first, m, k), x1.dtype), TensorSpec((*second, k, n), x2.dtype)
    return Matmul(a, b, TensorSpec((*_broadcast(first, second), m, n), dtype), result)


def _broadcast(first: Shape, second: Shape) -> Shape:
    return tuple(q if p == 1 else p for p, q in zip(first, second, strict=True))


def _merge_axes(first: Shape, second: Shape) -> list[tuple[int, int]]:
    """Merges neighbouring axes that broadcast the same way. Returns both operands' lengths."""
    axes = [lengths for lengths in zip(first, second, strict=True) if lengths != (1, 1)]
    runs = [list(run) for _, run in itertools.groupby(axes, lambda n: (n[0] == 1, n[1] == 1))]
    return [(math.prod(p for p, _ in run), math.prod(q for _, q in run)) for run in runs]
