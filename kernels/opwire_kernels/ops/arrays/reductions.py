"""Sums, extremes and softmax: operators that look along whole lines of a tensor."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from opwire_kernels.errors import RejectedError
from opwire_kernels.ops.arrays import axes, dtypes
from opwire_kernels.ops.arrays.folding import COMBINE, first_extreme, fold
from opwire_kernels.ops.arrays.pieces import Tiling, each_element, part
from opwire_kernels.plugins.stepwise import ArrayProblem, Loop, Steps
from opwire_kernels.tensors import FLOAT64, FLOATS, INT64, Shape, TensorSpec

# When there are few results, each one's line is split into this many shares, so that several
# threads can work on it.
_SHARES, _FEW_RESULTS = 16, 64


def check_reduction(
    name: str, x: TensorSpec, *, axis: axes.Axes = None, keepdims: bool = False
) -> ArrayProblem:
    reduced = axes.several(axis, x.shape)
    count = math.prod(x.shape[n] for n in reduced)
    if name in ("max", "min"):
        _require_elements(x, count)
    dtype = x.dtype if x.dtype in FLOATS else {"sum": INT64, "mean": FLOAT64}.get(name, x.dtype)
    result = TensorSpec(_result_shape(x.shape, reduced, keepdims), dtype)
    working, folding = dtypes.working(dtype), "sum" if name == "mean" else name
    shape, along = _merged(x.shape, reduced)
    kept = tuple(1 if n in along else length for n, length in enumerate(shape))

    def loops(xp: Any, size: int, source: Any, out: Any) -> Iterator[Loop]:
        if not count:
            nothing = dtypes.scalar(name, math.nan if name == "mean" else 0, dtype)
            yield from each_element(xp, size, lambda piece: piece.fill(nothing), [], out)
            return
        source, out, tiling = source.reshape(shape), out.reshape(kept), Tiling(shape, size, along)
        combine = getattr(xp, COMBINE[folding])
        shares = min(tiling.steps, _SHARES) if result.size <= _FEW_RESULTS else 1
        totals: dict[int, Any] = {}  # Partial results, by item * shares + share.

        def add_up(number: int) -> Steps:
            item, share = divmod(number, shares)
            total = None
            for step in range(tiling.steps * share // shares, tiling.steps * (share + 1) // shares):
                piece = source[tiling.piece(item, step)]
                new = fold(xp, folding, dtypes.load(piece, working))
                if len(along) > 1:
                    new = getattr(new, folding)(axis=along[:-1], keepdims=True)
                total = new if total is None else combine(total, new, out=total)
                del new
                yield piece.size
            totals[number] = total
            if shares == 1:
                yield from finish(item)

        def finish(item: int) -> Steps:
            total, *others = (totals.pop(item * shares + share) for share in range(shares))
            for other in others:
                combine(total, other, out=total)
            if name == "mean":
                total /= working.type(count)
            dtypes.store(xp, total, part(out, tiling.piece(item)))
            yield 0

        yield Loop(tiling.items * shares, x.size, add_up)
        if shares > 1:
            yield Loop(tiling.items, 0, finish)

    return ArrayProblem(
        (result,),
        loops,
        {"axis": reduced, "keepdims": keepdims},
        max(x.size, result.size),
        temporary_bytes=dtypes.load_bytes(x.dtype, working) + 2 * working.itemsize,
        allowed_error=dtypes.tolerance(dtype),
    )


def check_search(
    name: str, x: TensorSpec, *, axis: axes.Axes = None, keepdims: bool = False
) -> ArrayProblem:
    number = None if axis is None else axes.one(axis, x.shape)
    shape = (1, x.size, 1) if number is None else axes.around(x.shape, number)
    _require_elements(x, shape[1])
    result = TensorSpec(_result_shape(x.shape, axes.several(number, x.shape), keepdims), INT64)
    working, extreme = dtypes.working(x.dtype), name.removeprefix("arg")

    def loops(xp: Any, size: int, source: Any, out: Any) -> Iterator[Loop]:
        source, out = source.reshape(shape), out.reshape(shape[0], 1, shape[2])
        tiling = Tiling(shape, size, (1,))
        beats = xp.greater if extreme == "max" else xp.less

        def search(item: int) -> Steps:
            best = None
            for piece in tiling.pieces(item):
                found, places = first_extreme(xp, extreme, dtypes.load(source[piece], working))
                if best is None:
                    best = found
                    dtypes.store(xp, places, part(out, piece))
                else:
                    wins = beats(found, best) | ((found != found) & (best == best))  # NaN wins.
                    xp.copyto(best, found, where=wins)
                    xp.copyto(part(out, piece), places.astype(INT64) + piece[1].start, where=wins)
                del found, places
                yield source[piece].size

        yield Loop(tiling.items, x.size, search)

    temporaries = dtypes.load_bytes(x.dtype, working) + working.itemsize + 3 * INT64.itemsize
    parameters = {"axis": number, "keepdims": keepdims}
    return ArrayProblem((result,), loops, parameters, x.size, 8, temporaries)


def check_softmax(name: str, x: TensorSpec, *, axis: int = -1) -> ArrayProblem:
    number = axes.one(axis, x.shape)
    shape, result = axes.around(x.shape, number), TensorSpec(x.shape, dtypes.floating(x.dtype))
    working = dtypes.working(result.dtype)

    def loops(xp: Any, size: int, source: Any, out: Any) -> Iterator[Loop]:
        source, out, tiling = source.reshape(shape), out.reshape(shape), Tiling(shape, size, (1,))

        def normalise(item: int) -> Steps:
            """Three passes along the lines: their peaks, their sums, and the results."""
            peak = total = powers = None
            for piece in tiling.pieces(item):
                new = fold(xp, "max", dtypes.load(source[piece], working))
                peak = new if peak is None else xp.maximum(peak, new, out=peak)
                yield source[piece].size // 3
            for piece in tiling.pieces(item):
                powers = dtypes.load(source[piece], working) - peak
                new = fold(xp, "sum", xp.exp(powers, out=powers))
                total = new if total is None else xp.add(total, new, out=total)
                yield source[piece].size // 3
            if name == "log_softmax":
                xp.log(total, out=total)
            for piece in tiling.pieces(item):
                # Otherwise `powers` is left from the second pass.
                if name == "log_softmax" or tiling.steps > 1:
                    powers = dtypes.load(source[piece], working) - peak
                    if name == "softmax":
                        xp.exp(powers, out=powers)
                scale = xp.divide if name == "softmax" else xp.subtract
                if out.dtype == working:
                    scale(powers, total, out=out[piece])
                else:
                    dtypes.store(xp, scale(powers, total, out=powers), out[piece])
                yield source[piece].size // 3

        yield Loop(tiling.items, x.size, normalise)

    return ArrayProblem(
        (result,),
        loops,
        {"axis": number},
        x.size,
        16,
        dtypes.load_bytes(x.dtype, working) + 4 * working.itemsize,
        dtypes.tolerance(result.dtype),
    )


def _require_elements(x: TensorSpec, count: int) -> None:
    if not count:
        raise RejectedError(f"x has shape {x.shape}; an axis of length 0 has no element to pick")


def _result_shape(shape: Shape, reduced: tuple[int, ...], keepdims: bool) -> Shape:
    if keepdims:
        return tuple(1 if n in reduced else length for n, length in enumerate(shape))
    return tuple(length for n, length in enumerate(shape) if n not in reduced)


def _merged(shape: Shape, reduced: tuple[int, ...]) -> tuple[Shape, tuple[int, ...]]:
    """Merges neighbouring axes that are all reduced or all kept.

    Returns the new shape and its reduced axes, which always include the second last.
    """
    longer = [(n in reduced, length) for n, length in enumerate(shape) if length != 1]
    groups = [
        (is_reduced, math.prod(length for _, length in group))
        for is_reduced, group in itertools.groupby(longer, lambda entry: entry[0])
    ]
    lengths = [length for _, length in groups]
    if not groups or groups[-1][0]:
        lengths.append(1)
    merged = axes.with_rank(tuple(lengths), 2)
    return merged, tuple(range(len(merged) % 2, len(merged), 2))
