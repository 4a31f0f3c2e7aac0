"""Cuts a batch of matrix products into quick blocks, so that other calls can run in between."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from opwire_kernels.tensors import ceil_div, round_up

_WORK_TO_MOVE = 32  # For each element read or written. This dominates thin products.
_WORK_TO_START = 1024  # One product of a batch.
_ALIGNMENT = 8  # Blocks start where wide loads can.
MOST_DEPTH = 1 << 17  # One thread of a GPU may have to add all the terms of a sum.


class Sizes(NamedTuple):
    """c[m, n] = a[m, k] @ b[k, n], for each of `batch`."""

    batch: int
    m: int
    n: int
    k: int

    @property
    def elements(self) -> int:
        """Of the operands and the results."""
        batch, m, n, k = self
        return batch * (m * k + k * n + m * n)

    @property
    def cost(self) -> int:
        return math.prod(self) + _WORK_TO_MOVE * self.elements + _WORK_TO_START * self.batch

    @property
    def is_thin(self) -> bool:
        """Whether it mostly moves its operands, as a matrix times a vector does."""
        return self.cost >= 4 * math.prod(self)


def blocks(
    whole: Sizes, most_cost: int, *, whole_sums: bool = False
) -> Iterator[tuple[slice, slice, slice, slice]]:
    """The range of each size in each block. The blocks of one sum come in a row, in order."""
    step = largest_block(whole, most_cost, whole_sums=whole_sums)
    if step == whole:  # The usual case, kept cheap in Python.
        yield slice(0, whole.batch), slice(0, whole.m), slice(0, whole.n), slice(0, whole.k)
        return
    for batch in _ranges(whole.batch, step.batch):
        for m in _ranges(whole.m, step.m):
            for n in _ranges(whole.n, step.n):
                for k in _ranges(whole.k, step.k):
                    yield batch, m, n, k


def _ranges(total: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, total)) for first in range(0, total, step))


@functools.lru_cache(maxsize=1024)
def largest_block(
    whole: Sizes, most_cost: int, most_elements: float = math.inf, *, whole_sums: bool = False
) -> Sizes:
    """Halves the batch, and after it the longest side, until the block fits.

    With `whole_sums`, `k` is cut only if it is longer than MOST_DEPTH.
    """
    block = whole._replace(k=min(whole.k, MOST_DEPTH))
    sides = ("m", "n") if whole_sums else ("m", "n", "k")
    while block.cost > most_cost or block.elements > most_elements:
        side = "batch" if block.batch > 1 else max(sides, key=block._asdict().__getitem__)
        if getattr(block, side) == 1:
            break
        half = ceil_div(getattr(block, side), 2)
        block = block._replace(**{side: round_up(half, _ALIGNMENT) if half > _ALIGNMENT else half})
    return block
