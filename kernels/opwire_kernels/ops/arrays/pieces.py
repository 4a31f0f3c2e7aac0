"""Cuts arrays into pieces. Arrays here are NumPy's or CuPy's, and `xp` is their module."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from opwire_kernels.ops.arrays.axes import with_rank
from opwire_kernels.plugins.stepwise import Loop, Steps
from opwire_kernels.tensors import Shape, ceil_div

Piece: TypeAlias = tuple[slice, ...]

_LEAST_RUN = 512  # A piece keeps at least this many neighbouring elements together.
# NumPy runs its inner loop along the last axis, which is slow if that is as short as a pixel.
_SHORT_AXIS, _SHORT_PERIOD, _LONG_ROW = 4, 64, 4096


class Tiling:
    """Cuts a shape into pieces of at most `size` elements.

    Pieces that differ only along the `reduced` axes form one *item*, and are its *steps*.
    """

    def __init__(self, shape: Shape, size: int, reduced: Collection[int] = ()) -> None:
        self._shape, self._reduced = shape, reduced
        self._extents = [1] * len(shape)
        for axis in reversed(range(len(shape))):
            most = size
            if axis == len(shape) - 1 and axis - 1 in reduced:  # Leaves room for whole lines.
                most = max(size // shape[-2], min(size, _LEAST_RUN))
            self._extents[axis] = ceil_div(shape[axis], ceil_div(shape[axis], most))
            size //= self._extents[axis]
        self._counts = list(map(ceil_div, shape, self._extents))
        self.steps = math.prod(self._counts[axis] for axis in reduced)  # In each item.
        self.items = math.prod(self._counts) // self.steps

    def piece(self, item: int, step: int = 0) -> Piece:
        slices = []
        for axis in reversed(range(len(self._shape))):
            if axis in self._reduced:
                step, number = divmod(step, self._counts[axis])
            else:
                item, number = divmod(item, self._counts[axis])
            start = number * self._extents[axis]
            slices.append(slice(start, min(start + self._extents[axis], self._shape[axis])))
        return tuple(reversed(slices))

    def pieces(self, item: int) -> Iterator[Piece]:
        return (self.piece(item, step) for step in range(self.steps))


def part(array: Any, piece: Piece) -> Any:
    """Cuts a piece out of an array of the same rank. Axes of length 1 broadcast, and stay whole."""
    cuts = zip(piece, array.shape, strict=True)
    return array[tuple(slice(None) if length == 1 else cut for cut, length in cuts)]


def once(elements: int, function: Callable[..., object], *arguments: Any) -> Loop:
    def task(item: int) -> Steps:
        function(*arguments)
        yield elements

    return Loop(1, elements, task)


def each_element(
    xp: Any, size: int, function: Callable[..., object], operands: Sequence[Any], out: Any
) -> Iterator[Loop]:
    """Calls `function(out, *operands)` on pieces. Operands broadcast, or are NumPy scalars."""
    if not out.ndim:  # NumPy would turn its temporaries into scalars.
        out = out.reshape(1)
    operands = [
        each if _is_scalar(each) else each.reshape(with_rank(each.shape, out.ndim))
        for each in operands
    ]
    if out.size <= min(size, _LONG_ROW):
        yield once(out.size, function, out, *operands)
    elif xp is np and (period := _short_period(operands, out)):
        for *rows, out_rows in _as_long_rows(operands, out, period):
            yield _in_pieces(size, function, rows, out_rows)
    elif xp is np and _has_short_runs(operands, out):
        yield _in_pieces(size, _column_by_column(function), operands, out)
    else:
        yield _in_pieces(size, function, operands, out)


def _is_scalar(operand: Any) -> bool:
    return isinstance(operand, np.generic)


def _in_pieces(
    size: int, function: Callable[..., object], operands: Sequence[Any], out: Any
) -> Loop:
    tiling = Tiling(out.shape, size)

    def task(item: int) -> Steps:
        piece = tiling.piece(item)
        target = out[piece]
        function(target, *(each if _is_scalar(each) else part(each, piece) for each in operands))
        yield target.size

    return Loop(tiling.items, out.size, task)


def _short_period(operands: Sequence[Any], out: Any) -> int:
    """The period of the broadcast operands, such as 3 for a mean per channel. 0 if not short."""
    if not all(each.flags.c_contiguous for each in (*operands, out)):
        return 0
    shapes = {each.shape for each in operands if 1 < each.size < out.size}
    for first in range(out.ndim):
        period = math.prod(out.shape[first:])
        if period <= _SHORT_PERIOD and shapes == {with_rank(out.shape[first:], out.ndim)}:
            return period
    return 0


def _as_long_rows(operands: Sequence[Any], out: Any, period: int) -> Iterator[list[Any]]:
    """Yields the arrays as long rows, with the small operands tiled, and then the remainder."""
    row = _LONG_ROW - _LONG_ROW % period
    end = out.size - out.size % row

    def rows(array: Any, start: int, stop: int, length: int) -> Any:
        if array.size == 1:
            return array if _is_scalar(array) else array.reshape(1, 1)
        if array.size == period:
            return np.tile(array.reshape(1, -1), length // period)
        return array.reshape(-1)[start:stop].reshape(-1, length)

    for start, stop, length in (0, end, row), (end, out.size, out.size - end):
        if start < stop:
            yield [rows(array, start, stop, length) for array in (*operands, out)]


def _has_short_runs(operands: Sequence[Any], out: Any) -> bool:
    """Whether the last axis is short, and NumPy cannot merge it with the one before."""
    if out.ndim < 2 or not 1 < out.shape[-1] <= _SHORT_AXIS:
        return False
    strides = (np.broadcast_to(each, out.shape).strides for each in (*operands, out))
    return any(outer != inner * out.shape[-1] for *_, outer, inner in strides)


def _column_by_column(function: Callable[..., object]) -> Callable[..., None]:
    def apply(*arrays: Any) -> None:
        for column in range(arrays[0].shape[-1]):
            function(
                *(
                    each if _is_scalar(each) else each[..., column % each.shape[-1]]
                    for each in arrays
                )
            )

    return apply
