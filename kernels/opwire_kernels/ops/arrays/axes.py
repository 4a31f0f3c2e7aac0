"""Checks of axes and shapes that the array operators share."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from opwire_kernels.errors import RejectedError
from opwire_kernels.tensors import Shape

Axes: TypeAlias = int | Sequence[int] | None


def as_tuple(numbers: int | Sequence[int]) -> tuple[int, ...]:
    return (numbers,) if isinstance(numbers, int) else tuple(numbers)


def several(axis: Axes, shape: Shape, name: str = "axis") -> tuple[int, ...]:
    """Checks a list of axes, and returns them as numbers from 0. None means all axes."""
    if axis is None:
        return tuple(range(len(shape)))
    numbers = tuple(one(number, shape, name=name) for number in as_tuple(axis))
    if len(set(numbers)) < len(numbers):
        raise RejectedError(f"{name} is {as_tuple(axis)}; it must not name an axis twice")
    return numbers


def one(axis: Axes, shape: Shape, *, name: str = "axis", of: str = "x", new: bool = False) -> int:
    """Checks one axis, and returns it as a number from 0. A `new` axis may follow the last."""
    numbers, rank = () if axis is None else as_tuple(axis), len(shape) + new
    if len(numbers) != 1:
        raise RejectedError(f"{name} is {axis}; it must be one integer")
    if not -rank <= numbers[0] < rank:
        allowed = f"it must be {-rank} to {rank - 1}" if rank else "there is none to name"
        raise RejectedError(f"{name} is {numbers[0]}; {allowed}, since {of} has shape {shape}")
    return numbers[0] % rank


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The shape as [outer, the axis, inner]."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def replaced(shape: Shape, axis: int, *lengths: int) -> Shape:
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def broadcast(shapes: Mapping[str, Shape]) -> Shape:
    rank = max(map(len, shapes.values()), default=0)
    result = []
    for lengths in zip(*(with_rank(shape, rank) for shape in shapes.values()), strict=True):
        longer = set(lengths) - {1}
        if len(longer) > 1:
            listed = " and ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
            raise RejectedError(
                f"{listed}; they do not broadcast. Counted from the last axis, lengths must be "
                "equal or 1"
            )
        result.append(longer.pop() if longer else 1)
    return tuple(result)
