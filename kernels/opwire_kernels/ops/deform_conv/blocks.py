"""Cuts a batch of matrix products into blocks that are each short, on either device."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from opwire_kernels.tensors import ceil_div, round_up

_WORK_TO_MOVE = 32  # One element of an operand or of the result. Thin products do little else.
_WORK_TO_START = 1024  # One product of a batch.
_ALIGNMENT = 8  # Blocks start where wide loads can.
_MOST_DEPTH = 1 << 17  # One thread of a GPU may have to add all the terms of a sum.


class Sizes(NamedTuple):
    """c[m, n] = a[m, k] @ b[k, n], for each of `batch`."""

    batch: int
    m: int
    n: int
    k: int

    @property
    def cost(self) -> int:
        batch, m, n, k = self
        return batch * (m * n * k + _WORK_TO_MOVE * (m * k + k * n + m * n) + _WORK_TO_START)


def blocks(whole: Sizes, most_cost: int) -> Iterator[tuple[slice, slice, slice, slice]]:
    """The range of each size in each block. The blocks of one sum come in a row, in order."""
    step = _block(whole, most_cost)
    if step == whole:  # As nearly always, and then Python's time matters.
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
def _block(whole: Sizes, most_cost: int) -> Sizes:
    """Halves the batch, and after it the longest side, until the cost fits."""
    block = whole._replace(k=min(whole.k, _MOST_DEPTH))
    while block.cost > most_cost and max(block) > 1:
        side = "batch" if block.batch > 1 else Sizes._fields[block.index(max(block))]
        half = ceil_div(getattr(block, side), 2)
        block = block._replace(**{side: round_up(half, _ALIGNMENT) if half > _ALIGNMENT else half})
    return block
