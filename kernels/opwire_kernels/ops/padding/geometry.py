"""A padded tensor as the kernels see it: rows, with as many axes merged as possible."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from typing import NamedTuple

_AXIS_WORK = 4  # Finding a row's place on one axis costs about as much as moving so many elements.


class Mode(enum.IntEnum):
    CONSTANT = 0
    REPLICATE = 1
    REFLECT = 2
    SYMMETRIC = 3
    WRAP = 4


class Repeats(NamedTuple):
    """What the borders of an axis repeat. Kernels need to know nothing else of a mode.

    Indices count from the first unpadded element, so they are negative in the front border. There,
    index `i` repeats `slope * i + front_base`. In the back border it is `slope * i + back_base`.
    """

    slope: int
    front_base: int
    back_base: int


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

    def repeats(self, mode: Mode) -> Repeats:
        last = self.length - 1
        match mode:
            case Mode.REFLECT:
                return Repeats(-1, 0, 2 * last)
            case Mode.SYMMETRIC:
                return Repeats(-1, -1, 2 * last + 1)
            case Mode.WRAP:
                return Repeats(1, self.length, -self.length)
        return Repeats(0, 0, last)

    def repeated_ends(self, mode: Mode) -> tuple[int, int]:
        """How far into the start of the axis, and into its end, the borders read."""
        match mode:
            case Mode.REFLECT:
                return self.front and self.front + 1, self.back and self.back + 1
            case Mode.SYMMETRIC:
                return self.front, self.back
            case Mode.WRAP:
                return self.back, self.front
        return min(self.front, 1), min(self.back, 1)

    def most_terms(self, mode: Mode) -> int:
        """A bound on the padded positions that hold one element, its own included."""
        front, back = self.front, self.back
        if mode != Mode.REPLICATE:
            front, back = min(front, 1), min(back, 1)
        ends_overlap = sum(self.repeated_ends(mode)) > self.length
        return 1 + (front + back if ends_overlap else max(front, back))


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
        head, tail = self.along.repeated_ends(self.mode)
        return head * self.pixel, max(head, self.along.length - tail) * self.pixel

    @property
    def most_terms(self) -> tuple[int, int]:
        """Of the gradient of one element: the terms in a row, and the rows."""
        rows = math.prod(axis.most_terms(self.mode) for axis in self.outer)
        return self.along.most_terms(self.mode), rows

    def finding_work(self, rows: int) -> int:
        """The cost of locating rows. It dominates if rows are short and many axes have borders."""
        return rows * len(self.outer) * _AXIS_WORK


def _merge(axes: Iterable[Axis], mode: Mode) -> list[Axis]:
    """Joins each axis without a border to the one before it, where that changes nothing."""
    merged: list[Axis] = []
    keeps_order = mode in (Mode.CONSTANT, Mode.WRAP)  # Of the elements within a border.
    for axis in axes:
        joins = merged and (keeps_order or axis.length == 1 or not merged[-1].has_border)
        if joins and not axis.has_border:
            merged[-1] = Axis(*(size * axis.length for size in merged[-1]))
        else:
            merged.append(axis)
    return merged
