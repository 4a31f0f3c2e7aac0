"""How the CPU cuts positions into tiles, and the workspace that those need."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opwire_kernels.algorithms import Target
from opwire_kernels.deform_conv import columns
from opwire_kernels.deform_conv.spec import DeformConv, wants_x_grad
from opwire_kernels.tensors import FLOAT32, INT64, Array, TensorSpec, ceil_div, spec

_TILE_BYTES = 256 << 10  # Stays in a core's own cache.
_MIN_TILE = 240  # With fewer positions, BLAS spends its time on repacking the weights.
_MAX_TILE_WORK = 1 << 30
_LOADED_BYTES = 1 << 20  # Small images are loaded together, up to this much for each thread.
_TILES_PER_SCATTER = 4  # For each thread. Threads wait for each other around a scatter.


class Pass(enum.Enum):
    FORWARD = enum.auto()
    DATA = enum.auto()
    FILTER = enum.auto()


class Shared(NamedTuple):
    """The workspace that all threads share."""

    weights: Array  # Reordered to suit the columns.
    images: Array
    sums: Array  # Of x_grad, laid out like `images`.


class Slot(NamedTuple):
    """The workspace of one tile."""

    corners: Array
    fractions: Array
    masks: Array
    columns: Array
    grouped: Array  # The columns, transposed.
    outputs: Array  # A part of the result, or of grad.
    offset_grads: Array
    mask_grads: Array
    product: Array  # This tile's term of the filter gradient.
    weight_sums: Array

    @property
    def table(self) -> tuple[Array, Array, Array]:
        return self.corners, self.fractions, self.masks


@dataclass(frozen=True)
class Tiling:
    samples: int  # Whose images are loaded at once.
    length: int  # Of a tile.
    slots: int
    workspace: tuple[TensorSpec, ...]  # The fields of Shared, then those of Slot.


def plan_tiles(kind: Pass, problem: DeformConv, target: Target) -> Tiling:
    """Gives the budget to threads first, then to longer tiles, then to more samples."""
    scatters = kind is Pass.DATA and wants_x_grad(target)
    image_bytes = 4 * problem.image_size * (1 + scatters)
    needed = 4 * problem.weight_size + image_bytes + 2 * 4 * problem.depth
    room = columns.spare_bytes(target.workspace_budget, needed)
    empty = _bytes(_slot(kind, problem, 0))
    position_bytes = _bytes(_slot(kind, problem, 2)) - _bytes(_slot(kind, problem, 1))

    length = max(_MIN_TILE, _TILE_BYTES // position_bytes)
    length = max(1, min(length, _MAX_TILE_WORK // problem.position_work))
    length = min(length, ceil_div(problem.positions, target.threads))
    slots = target.threads * (_TILES_PER_SCATTER if scatters and target.threads > 1 else 1)
    slots = min(slots, ceil_div(problem.positions, length))
    slots = max(1, min(slots, room // (empty + min(length, _MIN_TILE // 8) * position_bytes)))
    length = max(1, min(length, (room // slots - empty) // position_bytes))

    pixels = problem.window.output_pixels
    wanted = max(target.threads * _LOADED_BYTES // image_bytes, ceil_div(slots * length, pixels))
    room -= slots * (empty + length * position_bytes)
    samples = columns.even_step(problem.batch, min(wanted, 1 + room // image_bytes))
    length = columns.even_step(samples * pixels, length)

    images = samples * problem.image_size + problem.depth
    shared = [
        spec(size, FLOAT32) for size in (problem.weight_size, images, images if scatters else 1)
    ]
    own = [spec((slots, part.size), part.dtype) for part in _slot(kind, problem, length)]
    return Tiling(samples, length, slots, (*shared, *own))


def _slot(kind: Pass, problem: DeformConv, length: int) -> list[TensorSpec]:
    """The fields of Slot. One that goes unused has a single element."""
    taps, samples = problem.mask_channels * length, problem.column_size * length
    sizes = [2 * taps, taps, samples, samples if problem.groups > 1 else 1]
    sizes += [problem.out_channels * length]
    sizes += [2 * taps, taps] if kind is Pass.DATA else [1, 1]
    sizes += [problem.weight_size] * 2 if kind is Pass.FILTER else [1, 1]
    return [spec(4 * taps, INT64), *(spec(size, FLOAT32) for size in sizes)]


def _bytes(tensors: Sequence[TensorSpec]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def split_workspace(workspace: Sequence[Array]) -> tuple[Shared, list[Slot]]:
    count = len(Shared._fields)
    slots = [Slot(*parts) for parts in zip(*workspace[count:], strict=True)]
    return Shared(*workspace[:count]), slots
