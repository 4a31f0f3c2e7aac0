"""The largest elements of each line, in order."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opwire_kernels.errors import RejectedError
from opwire_kernels.ops.arrays import axes, dtypes
from opwire_kernels.ops.arrays.folding import fold
from opwire_kernels.ops.arrays.pieces import Tiling
from opwire_kernels.plugins.stepwise import ArrayProblem, Loop, Steps
from opwire_kernels.tensors import FLOATS, INT32, INT64, DType, TensorSpec

_FEW = 16  # Up to this `k`, a GPU picks elements one by one. A sort would make the host wait.
_PLACE_BITS = 32
# For an element and one earlier winner, each with a key, a position and room to sort.
_TEMPORARY_BYTES = 128


def check(x: TensorSpec, *, k: int, axis: int = -1) -> ArrayProblem:
    number = axes.one(axis, x.shape)
    outer, length, inner = axes.around(x.shape, number)
    if not 0 <= k <= length:
        raise RejectedError(
            f"k is {k}; it must be 0 to {length}, since axis {number} of x has that length"
        )
    shape = axes.replaced(x.shape, number, k)

    def loops(xp: Any, size: int, source: Any, values: Any, indices: Any) -> Iterator[Loop]:
        source, values, indices = (
            array.reshape(outer, -1, inner).transpose(0, 2, 1)
            for array in (dtypes.bits(source), dtypes.bits(values), indices)
        )
        tiling = Tiling(source.shape, size, (2,))

        def select(item: int) -> Steps:
            """The winners so far compete again with each piece of a long line."""
            winners = places = None
            for piece in tiling.pieces(item):
                new = source[piece]
                positions = xp.arange(piece[2].start, piece[2].stop, dtype=INT64)
                positions = xp.broadcast_to(positions, new.shape)
                winners = new.copy() if winners is None else xp.concatenate((winners, new), -1)
                places = positions if places is None else xp.concatenate((places, positions), -1)
                order = _best_first(xp, _keys(xp, winners.view(x.dtype)), k)
                lines = xp.arange(0, winners.size, winners.shape[-1])
                order += lines.reshape(*new.shape[:2], 1)
                winners, places = winners.take(order), places.take(order)
                del order, positions, lines
                yield new.size
            xp.copyto(values[piece[:2]], winners)
            xp.copyto(indices[piece[:2]], places)

        yield Loop(tiling.items, x.size, select)

    return ArrayProblem(
        (TensorSpec(shape, x.dtype), TensorSpec(shape, INT64)),
        loops,
        {"k": k, "axis": number},
        x.size,
        cost=64,
        temporary_bytes=_TEMPORARY_BYTES,
        least_piece=k,
        sorts=k > _FEW or _key_dtype(x.dtype) == INT64,
    )


def _key_dtype(dtype: DType) -> DType:
    return INT64 if dtype.itemsize == INT64.itemsize else INT32


def _keys(xp: Any, values: Any) -> Any:
    """Integers that rise as the values fall. Every NaN comes first, and both zeros are equal."""
    dtype = _key_dtype(values.dtype)
    if values.dtype not in FLOATS:
        return ~dtypes.load(values, dtype)
    working = dtypes.working(values.dtype)
    infinity = int(np.array(np.inf, working).view(dtype))
    bits = dtypes.load(values, working).view(dtype)
    magnitude = xp.minimum(bits & np.iinfo(dtype).max, infinity + 1)
    return xp.where((bits < 0) & (magnitude <= infinity), magnitude, -magnitude)


def _best_first(xp: Any, keys: Any, k: int) -> Any:
    """The positions of the `k` lowest keys along the last axis. Equal keys keep their order."""
    length = keys.shape[-1]
    if keys.dtype == INT64 or length >> _PLACE_BITS or (xp is not np and k > _FEW):
        return xp.argsort(keys, axis=-1, kind="stable")[..., :k].astype(INT64)
    # With its position in the low bits, no key equals another.
    packed, k = keys.astype(INT64), min(k, length)
    packed <<= _PLACE_BITS
    packed |= xp.arange(length)
    if xp is np:
        if length > 4 * k + _FEW:
            packed.partition(k - 1)
            packed = packed[..., :k]
        best = np.sort(packed)[..., :k]
    else:
        best = xp.empty((*keys.shape[:-1], k), INT64)
        for rank in range(k):
            best[..., rank : rank + 1] = lowest = fold(xp, "min", packed[..., None])[..., 0]
            packed = xp.where(packed == lowest, np.iinfo(INT64).max, packed)
    return best & ((1 << _PLACE_BITS) - 1)
