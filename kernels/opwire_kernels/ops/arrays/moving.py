"""Operators that only move elements. Each copies from a view that NumPy or CuPy makes."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opwire_kernels.errors import RejectedError
from opwire_kernels.ops.arrays import axes as shapes
from opwire_kernels.ops.arrays import dtypes
from opwire_kernels.ops.arrays.pieces import each_element
from opwire_kernels.plugins.stepwise import ArrayProblem, Loop
from opwire_kernels.tensors import MAX_RANK, Shape, TensorSpec

_COST = 4  # The work for each element. It is high because reads may be far apart.


def check_reshape(x: TensorSpec, *, shape: int | Sequence[int]) -> ArrayProblem:
    given = lengths = _lengths(shape)
    known = math.prod(length for length in given if length != -1)
    if given.count(-1) == 1 and known > 0:
        lengths = tuple(x.size // known if length == -1 else length for length in given)
    if min(lengths, default=0) < 0 or math.prod(lengths) != x.size:
        raise RejectedError(
            f"shape is {given}; it must hold the {x.size} elements of x, which has shape "
            f"{x.shape}. One length may be -1, if no other is 0"
        )
    return _copy(x, lengths, lambda array: array.reshape(lengths), shape=lengths)


def check_broadcast_to(x: TensorSpec, *, shape: int | Sequence[int]) -> ArrayProblem:
    lengths = _lengths(shape)
    if (
        min(lengths, default=0) < 0
        or shapes.broadcast({"x": x.shape, "the result": lengths}) != lengths
    ):
        raise RejectedError(f"shape is {lengths}; x has shape {x.shape}, and cannot grow to that")
    return _copy(x, lengths, lambda array: array, shape=lengths)


def _lengths(shape: int | Sequence[int]) -> Shape:
    lengths = shapes.as_tuple(shape)
    if len(lengths) > MAX_RANK:
        raise RejectedError(f"shape has {len(lengths)} lengths; it may have {MAX_RANK} at most")
    return lengths


def check_permute_dims(x: TensorSpec, *, axes: shapes.Axes) -> ArrayProblem:
    order = shapes.several(axes, x.shape, "axes")
    if axes is None or len(order) != x.rank:
        raise RejectedError(f"axes is {axes}; it must name every axis of x, of shape {x.shape}")
    shape = tuple(x.shape[axis] for axis in order)
    return _copy(x, shape, lambda array: array.transpose(order), axes=order, source=x)


def check_flip(x: TensorSpec, *, axis: shapes.Axes = None) -> ArrayProblem:
    flipped = shapes.several(axis, x.shape)
    key = (*(slice(None, None, -1 if n in flipped else 1) for n in range(x.rank)), ...)
    return _copy(x, x.shape, lambda array: array[key], axis=flipped)


def check_getitem(x: TensorSpec, *, key: Any = ()) -> ArrayProblem:
    entries = list(key) if isinstance(key, tuple) else [key]
    if ... not in entries:
        entries.append(...)
    spare = x.rank - sum(entry is not None and entry is not ... for entry in entries)
    if entries.count(...) > 1:
        raise RejectedError("the index has more than one `...`")
    if spare < 0:
        raise RejectedError(f"the index names {x.rank - spare} axes, and x has shape {x.shape}")
    position = entries.index(...)
    entries[position : position + 1] = [slice(None)] * spare

    # Turn every entry into a slice within bounds. The reshape then adds and drops axes of length 1.
    shape: list[int] = []
    slices: list[slice] = []
    for entry in entries:
        if entry is None:
            shape.append(1)
            continue
        picked = _picked(entry, len(slices), x.shape)
        shape += [len(picked)] * isinstance(entry, slice)
        step = picked.step if len(picked) > 1 else 1
        stop = picked.start + len(picked) * step
        slices.append(slice(picked.start, stop if stop >= 0 else None, step))
    return _copy(x, tuple(shape), lambda array: array[(*slices, ...)].reshape(shape), key=key)


def _picked(entry: int | slice, axis: int, shape: Shape) -> range:
    length = shape[axis]
    if isinstance(entry, slice):
        if entry.step == 0:
            raise RejectedError(f"the slice of axis {axis} has step 0")
        return range(length)[entry]
    if not -length <= entry < length:
        raise RejectedError(f"index {entry} is beyond axis {axis} of x, which has shape {shape}")
    return range(entry % length, entry % length + 1)


def _copy(
    x: TensorSpec, result_shape: Shape, view: Callable[[Any], Any], **parameters: Any
) -> ArrayProblem:
    def loops(xp: Any, size: int, source: Any, out: Any) -> Iterator[Loop]:
        return each_element(xp, size, xp.copyto, [view(dtypes.bits(source))], dtypes.bits(out))

    result = TensorSpec(result_shape, x.dtype)
    return ArrayProblem((result,), loops, parameters, result.size, _COST)


def check_concat(*arrays: TensorSpec, axis: shapes.Axes = 0) -> ArrayProblem:
    if axis is None:
        return _join(arrays, [(array.size,) for array in arrays], 0, axis=None)
    first = arrays[0].shape
    number = shapes.one(axis, first, of="arrays[0]")
    for position, shape in enumerate(array.shape for array in arrays):
        if len(shape) != len(first) or shapes.replaced(shape, number, first[number]) != first:
            raise RejectedError(
                f"arrays[{position}] has shape {shape}; it must be that of arrays[0], {first}, "
                f"except along axis {number}"
            )
    return _join(arrays, [array.shape for array in arrays], number, axis=number)


def check_stack(*arrays: TensorSpec, axis: shapes.Axes = 0) -> ArrayProblem:
    first = arrays[0].shape
    number = shapes.one(axis, first, of="arrays[0]", new=True)
    for position, array in enumerate(arrays):
        if array.shape != first:
            raise RejectedError(
                f"arrays[{position}] has shape {array.shape}; it must be that of arrays[0], {first}"
            )
    shape = (*first[:number], 1, *first[number:])
    return _join(arrays, [shape] * len(arrays), number, axis=number)


def _join(
    arrays: Sequence[TensorSpec], seen_as: Sequence[Shape], along: int, **parameters: Any
) -> ArrayProblem:
    sources = {array.dtype for array in arrays}
    dtype = dtypes.promote(sources)
    working = dtypes.working(dtype)
    ends = list(itertools.accumulate((shape[along] for shape in seen_as), initial=0))
    result = TensorSpec(shapes.replaced(seen_as[0], along, ends[-1]), dtype)
    outer, length, inner = shapes.around(result.shape, along)

    def convert(xp: Any, out: Any, source: Any) -> None:
        if source.dtype == dtype:
            xp.copyto(dtypes.bits(out), dtypes.bits(source))
        else:
            dtypes.store(xp, dtypes.load(source, working), out)

    def loops(xp: Any, size: int, *tensors: Any) -> Iterator[Loop]:
        *inputs, out = tensors
        rows, function = out.reshape(outer, length * inner), functools.partial(convert, xp)
        for source, (start, stop) in zip(inputs, itertools.pairwise(ends), strict=True):
            if source.size:
                target = rows[:, start * inner : stop * inner]
                yield from each_element(xp, size, function, [source.reshape(target.shape)], target)

    loading = max((dtypes.load_bytes(each, working) for each in sources - {dtype}), default=0)
    return ArrayProblem((result,), loops, parameters, result.size, _COST, loading)
