"""A padded tensor as the kernels see it: rows, under as few axes as will do."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import NamedTuple


class Mode(enum.IntEnum):
    CONSTANT = 0
    REPLICATE = 1
    REFLECT = 2


class Axis(NamedTuple):
    length: int
    front: int = 0
    back: int = 0

    @property
    def padded_length(self) -> int:
        return self.front + self.length + self.back

    @property
    def has_border(self) -> bool:
        return bool(self.front or self.back)

    @property
    def inverse(self) -> Axis:
        """The axis that crops this one's borders off again, by negative widths."""
        return Axis(self.padded_length, -self.front, -self.back)


class Rows(NamedTuple):
    """A tensor as [batch, *outer, along, pixel], where only `outer` and `along` have borders."""

    outer: tuple[Axis, ...]  # Innermost first, the order in which they come off a row's number.
    along: Axis
    pixel: int
    mode: Mode

    @staticmethod
    def of(axes: Iterable[Axis], mode: Mode) -> Rows:
        """At least one of the axes must have a border."""
        merged = _merge(axes, mode)
        pixel = 1 if merged[-1].has_border else merged.pop().length
        *outer, along = merged if merged[0].has_border else merged[1:]
        return Rows(tuple(reversed(outer)), along, pixel, mode)

    @property
    def body(self) -> tuple[int, int]:
        """The start and stop of the columns of a padded row that are in neither border."""
        length, front, back = self.along
        return max(front, 0) * self.pixel, (front + length + min(back, 0)) * self.pixel

    @property
    def single_terms(self) -> tuple[int, int]:
        """The start and stop of the columns of a row that its borders do not read."""
        length, front, back = self.along
        head, tail = (
            width + 1 if width and self.mode == Mode.REFLECT else min(width, 1)
            for width in (front, back)
        )
        return head * self.pixel, max(head, length - tail) * self.pixel


def _merge(axes: Iterable[Axis], mode: Mode) -> list[Axis]:
    """Joins each axis without a border to the one before it, where that changes nothing."""
    merged: list[Axis] = []
    for axis in axes:
        joins = merged and (mode == Mode.CONSTANT or axis.length == 1 or not merged[-1].has_border)
        if joins and not axis.has_border:
            merged[-1] = Axis(*(size * axis.length for size in merged[-1]))
        else:
            merged.append(axis)
    return merged
