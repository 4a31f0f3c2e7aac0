"""How the CPU cuts positions into tiles, and the workspace that those need."""

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from opwire_kernels.algorithms import Target
from opwire_kernels.ops.deform_conv import columns
from opwire_kernels.ops.deform_conv.spec import DeformConv, wants_x_grad
from opwire_kernels.tensors import FLOAT32, INT64, Array, TensorSpec, ceil_div, spec

_TILE_BYTES = 1 << 20  # With less, the time goes to Python.
_TILE_LENGTH = 512  # With fewer positions, BLAS spends its time on repacking the weights.
_SHORT_TILE = 32  # Rather than go below this to meet a budget, use fewer threads.
_MAX_TILE_WORK = 1 << 30
_LOADED_BYTES = 1 << 20  # Small images are loaded together, up to this much for each thread.
_TILES_PER_SCATTER = 2  # For each thread. Threads wait for each other around a scatter.

_Tensor = TypeVar("_Tensor")


class Pass(enum.Enum):
    FORWARD = enum.auto()
    DATA = enum.auto()
    FILTER = enum.auto()


class Shared(NamedTuple, Generic[_Tensor]):
    """The workspace that all threads share."""

    weights: _Tensor  # Reordered to suit the columns.
    images: _Tensor  # Followed by one pixel of zeros.
    sums: _Tensor  # Of x_grad, laid out like `images`.


class Slot(NamedTuple, Generic[_Tensor]):
    """The workspace of one tile."""

    corners: _Tensor
    fractions: _Tensor
    masks: _Tensor
    columns: _Tensor
    grouped: _Tensor  # The columns, transposed.
    outputs: _Tensor  # A part of the result, or of grad.
    offset_grads: _Tensor
    mask_grads: _Tensor
    product: _Tensor  # This tile's term of the filter gradient.
    weight_sums: _Tensor

    @property
    def table(self) -> tuple[_Tensor, _Tensor, _Tensor]:
        return self.corners, self.fractions, self.masks


@dataclass(frozen=True)
class Tiling:
    samples: int  # Whose images are loaded at once.
    length: int  # Of a tile.
    slots: int
    workspace: tuple[TensorSpec, ...]  # The fields of Shared, then those of Slot.


@functools.lru_cache(maxsize=256)
def plan_tiles(kind: Pass, problem: DeformConv, target: Target) -> Tiling:
    """Gives the budget to threads first, then to longer tiles, then to more samples."""
    scatters = kind is Pass.DATA and wants_x_grad(target)
    needed = _bytes(_shared(kind, problem, 1, scatters=scatters))
    image_bytes = _bytes(_shared(kind, problem, 2, scatters=scatters)) - needed
    empty = _bytes(_slot(kind, problem, 0))
    room = empty + columns.spare_bytes(target.workspace_budget, needed + empty)
    position_bytes = _bytes(_slot(kind, problem, 1)) - empty

    length = max(_TILE_LENGTH, _TILE_BYTES // position_bytes)
    length = max(1, min(length, _MAX_TILE_WORK // problem.position_work))
    length = min(length, ceil_div(problem.positions, target.threads))
    slots = target.threads * (_TILES_PER_SCATTER if scatters and target.threads > 1 else 1)
    slots = min(slots, ceil_div(problem.positions, length))
    slots = max(1, min(slots, room // (empty + min(length, _SHORT_TILE) * position_bytes)))
    length = min(length, (room // slots - empty) // position_bytes)
    length = max(length, columns.shortest_chunk(problem))

    pixels = problem.window.output_pixels
    wanted = max(target.threads * _LOADED_BYTES // image_bytes, ceil_div(slots * length, pixels))
    room -= slots * (empty + length * position_bytes)
    samples = columns.even_step(problem.batch, min(wanted, 1 + room // image_bytes))
    length = columns.even_step(samples * pixels, length)

    shared = _shared(kind, problem, samples, scatters=scatters)
    own = [spec((slots, part.size), part.dtype) for part in _slot(kind, problem, length)]
    return Tiling(samples, length, slots, (*shared, *own))


def _shared(kind: Pass, problem: DeformConv, samples: int, *, scatters: bool) -> Shared[TensorSpec]:
    images = samples * problem.image_size + problem.depth
    weights = _floats(problem.weight_size, used=kind is not Pass.FILTER)
    return Shared(weights, _floats(images), _floats(images, used=scatters))


def _slot(kind: Pass, problem: DeformConv, length: int) -> Slot[TensorSpec]:
    taps, sampled = problem.mask_channels * length, problem.column_size * length
    return Slot(
        corners=spec(4 * taps, INT64),
        fractions=_floats(2 * taps),
        masks=_floats(taps),
        columns=_floats(sampled),
        grouped=_floats(sampled, used=problem.groups > 1),
        outputs=_floats(problem.out_channels * length),
        offset_grads=_floats(2 * taps, used=kind is Pass.DATA),
        mask_grads=_floats(taps, used=kind is Pass.DATA),
        product=_floats(problem.weight_size, used=kind is Pass.FILTER),
        weight_sums=_floats(problem.weight_size, used=kind is Pass.FILTER),
    )


def _floats(size: int, *, used: bool = True) -> TensorSpec:
    return spec(size if used else 1, FLOAT32)


def _bytes(tensors: Sequence[TensorSpec]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def split_workspace(workspace: Sequence[Array]) -> tuple[Shared[Array], list[Slot[Array]]]:
    count = len(Shared._fields)
    slots = [Slot(*parts) for parts in zip(*workspace[count:], strict=True)]
    return Shared(*workspace[:count]), slots
