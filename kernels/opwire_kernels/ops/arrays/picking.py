"""Operators that take indices. The device checks them, and never reads out of bounds."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opwire_kernels import checks
from opwire_kernels.errors import RejectedError
from opwire_kernels.ops.arrays import axes, dtypes
from opwire_kernels.ops.arrays.folding import first_true
from opwire_kernels.ops.arrays.pieces import Tiling, part
from opwire_kernels.plugins.stepwise import ArrayProblem, Loop, Steps
from opwire_kernels.tensors import ALL_DTYPES, INT64, Array, Shape, TensorSpec, as_bits

_INDEX_DTYPES = tuple(dtype for dtype in ALL_DTYPES if dtype.kind in "iu")
_BY_NAME = {dtype.name: dtype for dtype in ALL_DTYPES}
_COST = 8  # The work for each element, which takes a scattered access.
_TEMPORARY_BYTES = 4 * INT64.itemsize


def check_take(x: TensorSpec, indices: TensorSpec, *, axis: axes.Axes = None) -> ArrayProblem:
    number = None if axis is None else axes.one(axis, x.shape)
    outer, length, inner = (1, x.size, 1) if number is None else axes.around(x.shape, number)
    shape = indices.shape if number is None else axes.replaced(x.shape, number, *indices.shape)

    def loops(xp: Any, size: int, source: Any, places: Any, out: Any) -> Iterator[Loop]:
        source, places = dtypes.bits(source).reshape(outer, length, inner), places.reshape(-1)
        out = dtypes.bits(out).reshape(outer, places.size, inner)
        tiling = Tiling(out.shape, size)

        def gather(item: int) -> Steps:
            rows, chosen, columns = piece = tiling.piece(item)
            safe = _within(xp, places[chosen], length)
            if columns.stop - columns.start == inner:
                xp.copyto(out[piece], source[rows].take(safe, axis=1))
            else:  # `take` would first copy these columns of every row.
                starts = (rows.start * length + safe) * inner
                offsets = starts + xp.arange(columns.start, columns.stop)
                xp.copyto(out[piece], source.reshape(-1).take(offsets))
            yield out[piece].size

        yield Loop(tiling.items, out.size, gather)

    return _gathering(x, indices, number, shape, loops)


def check_take_along_axis(x: TensorSpec, indices: TensorSpec, *, axis: int = -1) -> ArrayProblem:
    number = axes.one(axis, x.shape)
    others = list(zip(x.shape, indices.shape, strict=False))
    del others[number : number + 1]
    if indices.rank != x.rank or any(len({*pair} - {1}) > 1 for pair in others):
        raise RejectedError(
            f"indices has shape {indices.shape}; it must have the rank of x, of shape {x.shape}, "
            f"and broadcast with it on every axis but {number}"
        )
    shape = axes.broadcast({"x": axes.replaced(x.shape, number, 1), "indices": indices.shape})
    strides = [math.prod(x.shape[n + 1 :]) for n in range(x.rank)]

    def loops(xp: Any, size: int, source: Any, places: Any, out: Any) -> Iterator[Loop]:
        source, out, tiling = dtypes.bits(source).reshape(-1), dtypes.bits(out), Tiling(shape, size)

        def gather(item: int) -> Steps:
            piece = tiling.piece(item)
            offsets = _within(xp, part(places, piece), x.shape[number]) * strides[number]
            for n, cut in enumerate(piece):
                if n != number and x.shape[n] > 1:
                    steps = xp.arange(cut.start * strides[n], cut.stop * strides[n], strides[n])
                    offsets = offsets + steps.reshape(-1, *(1,) * (x.rank - 1 - n))
            xp.copyto(out[piece], source.take(offsets))
            yield out[piece].size

        yield Loop(tiling.items, out.size, gather)

    return _gathering(x, indices, number, shape, loops)


def check_one_hot(
    index: TensorSpec,
    *,
    classes: int,
    axis: int = -1,
    dtype: str = "float32",
    ignore: int | None = None,
) -> ArrayProblem:
    checks.require_dtype("index", index, _INDEX_DTYPES)
    checks.require_choice("dtype", dtype, tuple(_BY_NAME))
    if classes < 1:
        raise RejectedError(f"classes is {classes}; it must be 1 or more")
    number = axes.one(axis, index.shape, of="index", new=True)
    before, after = index.shape[:number], index.shape[number:]
    result = TensorSpec((*before, classes, *after), _BY_NAME[dtype])
    shape, one = axes.around(result.shape, number), as_bits(np.ones(1, result.dtype))[0]

    def loops(xp: Any, size: int, labels: Any, out: Any, report: Any) -> Iterator[Loop]:
        yield _find_bad_index(xp, size, labels, range(classes), ignore, report)
        labels, out = labels.reshape(shape[0], 1, shape[2]), dtypes.bits(out).reshape(shape)
        tiling = Tiling(shape, size)

        def mark(item: int) -> Steps:
            piece = tiling.piece(item)
            given = dtypes.load(part(labels, piece), INT64)
            hot = given == xp.arange(piece[1].start, piece[1].stop)[:, None]
            if ignore is not None and 0 <= ignore < classes:
                hot &= given != ignore
            xp.multiply(hot, one, out=out[piece], dtype=one.dtype)
            yield hot.size

        yield Loop(tiling.items, out.size, mark)

    allowed = f"0 to {classes - 1}, since classes is {classes}"
    if ignore is not None:
        allowed += f", or else the {ignore} that is ignored"
    judge = functools.partial(_raise_if_bad, "index", index.shape, allowed)
    parameters = {"classes": classes, "axis": number, "ignore": ignore}
    elements = index.size + result.size
    return ArrayProblem((result,), loops, parameters, elements, 4, _TEMPORARY_BYTES, judge=judge)


def _gathering(
    x: TensorSpec,
    indices: TensorSpec,
    axis: int | None,
    shape: Shape,
    gather: Callable[..., Iterator[Loop]],
) -> ArrayProblem:
    checks.require_dtype("indices", indices, _INDEX_DTYPES)
    length, result = x.size if axis is None else x.shape[axis], TensorSpec(shape, x.dtype)
    if result.size and not length:
        raise RejectedError(f"x has shape {x.shape}; an axis of length 0 has no element to take")

    def loops(
        xp: Any, size: int, source: Any, places: Any, out: Any, report: Any
    ) -> Iterator[Loop]:
        yield _find_bad_index(xp, size, places, range(-length, length), None, report)
        yield from gather(xp, size, source, places, out)

    why = f"x has {length} elements" if axis is None else f"axis {axis} of x has length {length}"
    allowed = f"{-length} to {length - 1}, since {why}"
    judge = functools.partial(_raise_if_bad, "indices", indices.shape, allowed)
    elements = indices.size + result.size
    return ArrayProblem(
        (result,), loops, {"axis": axis}, elements, _COST, _TEMPORARY_BYTES, judge=judge
    )


def _within(xp: Any, indices: Any, length: int) -> Any:
    """Wraps negative indices and clamps bad ones, which are reported only after the reads."""
    places = indices.astype(INT64)
    places += (places >> 63) & length  # Adds `length` to the negative ones.
    return xp.minimum(xp.maximum(places, 0, out=places), length - 1, out=places)


def _find_bad_index(
    xp: Any, size: int, indices: Any, allowed: range, ignore: int | None, report: Any
) -> Loop:
    """Writes the first bad index's position and value to `report`, or -1 to both if none is bad."""
    flat = indices.reshape(-1)

    def task(item: int) -> Steps:
        report.fill(-1)
        # Backwards, so that the first bad index is written last.
        for start in reversed(range(0, flat.size, size)):
            piece = dtypes.load(flat[start : start + size], INT64)
            bad = (piece < allowed.start) | (piece >= allowed.stop)
            if ignore is not None:
                bad &= piece != ignore
            if xp is not np or bad.any():  # Asking a GPU would make the host wait.
                place = first_true(xp, bad[:, None]).reshape(1).astype(INT64)
                found = place < piece.size
                xp.copyto(report[:1], place + start, where=found)
                xp.copyto(report[1:], piece.take(place * found), where=found)
            yield piece.size

    return Loop(1, flat.size, task)


def _raise_if_bad(name: str, shape: Shape, allowed: str, report: Array) -> None:
    position, value = map(int, report)
    if position >= 0:
        where = f"[{', '.join(map(str, np.unravel_index(position, shape)))}]" if shape else ""
        raise RejectedError(f"{name}{where} is {value}; it must be {allowed}")
