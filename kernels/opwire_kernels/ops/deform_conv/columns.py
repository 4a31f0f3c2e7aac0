"""How both devices lay out images and columns, and cut a batch into chunks.

Images are copied to [N, DG, IH, IW, IC/DG], so that a tap is located once and then reads its
channels side by side. It writes them side by side too:

- With one group, columns are [position, tap, IC], and weights are reordered to [OC, tap, IC].
- With several, columns are [tap, position, IC], and are then transposed to [IC, tap, position].
  That makes each group one matrix, however few channels it has, and weights keep their order.

`flip` only reverses the order in which the taps of a column are stored.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from opwire_kernels.ops.deform_conv.spec import DeformConv
from opwire_kernels.tensors import ceil_div

_MAX_CHUNKS_PER_SAMPLE = 4096


class Chunk(NamedTuple):
    """Consecutive positions, and where their columns lie."""

    first: int  # Counted from the first sample whose image is loaded.
    length: int
    pitch: int  # Elements from one row to the next, in a matrix whose rows run along positions.
    origin: int  # Of tap 0 of the first position.
    position_stride: int
    tap_stride: int


def chunk(problem: DeformConv, first: int, length: int, pitch: int) -> Chunk:
    if problem.groups == 1:
        position_stride, tap_stride = problem.column_size, problem.channels
    else:
        position_stride, tap_stride = problem.channels, pitch * problem.channels
    if problem.flip:
        origin = (problem.window.taps - 1) * tap_stride
        return Chunk(first, length, pitch, origin, position_stride, -tap_stride)
    return Chunk(first, length, pitch, 0, position_stride, tap_stride)


class Chunks:
    """The chunks of the loaded samples. Each is made on demand, since there may be millions."""

    def __init__(
        self, problem: DeformConv, samples: int, length: int, pitch_of: Callable[[int], int] = int
    ) -> None:
        self._problem, self._pitch_of = problem, pitch_of
        self._firsts = range(0, samples * problem.window.output_pixels, length)

    def __len__(self) -> int:
        return len(self._firsts)

    def __getitem__(self, number: int) -> Chunk:
        first = self._firsts[number]
        length = min(self._firsts.step, self._firsts.stop - first)
        return chunk(self._problem, first, length, self._pitch_of(length))

    def __iter__(self) -> Iterator[Chunk]:
        return map(self.__getitem__, range(len(self)))


def weight_matrices(problem: DeformConv) -> tuple[int, int, int]:
    """Weights as (count, rows, columns) of matrices whose transposes suit the columns."""
    if problem.groups == 1:
        return problem.out_channels, problem.channels, problem.window.taps
    return 1, 1, problem.weight_size


def spare_bytes(budget: int, needed: int) -> int:
    """Room for columns, beside the bytes that weights and one image need.

    It is at least an eighth of those, or a large image would be cut into countless chunks.
    """
    return max(budget - needed, needed // 8)


def shortest_chunk(problem: DeformConv) -> int:
    """The least length of a chunk, whatever the budget, since each chunk costs time in Python."""
    return ceil_div(problem.window.output_pixels, _MAX_CHUNKS_PER_SAMPLE)


def even_step(total: int, most: int) -> int:
    """The shortest step that covers `total` in as few steps as `most` does, and at least 1."""
    return ceil_div(total, ceil_div(total, max(1, most)))


def spans(total: int, step: int) -> Iterator[tuple[int, int]]:
    """(first, length) of each step."""
    return ((first, min(step, total - first)) for first in range(0, total, step))
