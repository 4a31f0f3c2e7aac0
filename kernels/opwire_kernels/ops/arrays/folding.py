"""Reduces a piece along its second last axis, in the way that is quickest for its shape."""

import math
from typing import Any

import numpy as np

from opwire_kernels.tensors import FLOATS, INT32, UINT8

COMBINE = {"sum": "add", "max": "maximum", "min": "minimum"}

_SHORT_LINE = 16
_LONG_LINE = 256
_SHORT_RUN = 64
_FEW_RESULTS = 1024


def fold(xp: Any, name: str, piece: Any) -> Any:
    """`name` is "sum", "max" or "min". The axis stays, with length 1, in a new array."""
    *outer, length, inner = piece.shape
    combine = getattr(xp, COMBINE[name])
    # NumPy has a high fixed cost for each line.
    if xp is np and inner == 1 and length <= _SHORT_LINE:
        total = piece[..., :1, :].copy()
        for position in range(1, length):
            combine(total, piece[..., position : position + 1, :], out=total)
        return total
    # NumPy is quick only along a long last axis, and a GPU only if there are many results.
    is_narrow = 1 < inner < _SHORT_RUN if xp is np else piece.size // length < _FEW_RESULTS
    if length < _LONG_LINE or not is_narrow:
        return _reduce(name, piece, -2)
    width = math.isqrt(length)
    rest = length % width
    square = piece[..., rest:, :].reshape(*outer, length // width, width, inner)
    row = _reduce(name, square, -3)[..., 0, :, :]
    if rest:
        combine(row[..., :rest, :], piece[..., :rest, :], out=row[..., :rest, :])
    return _reduce(name, row, -2)


def _reduce(name: str, array: Any, axis: int) -> Any:
    return getattr(array, name)(axis=axis, keepdims=True)


def first_true(xp: Any, mask: Any) -> Any:
    """The position of the first true along the second last axis, or the length if there is none.

    Unlike `argmax`, this is quick along any axis in NumPy, and keeps to the first in CuPy.
    """
    length = mask.shape[-2]
    dtype = UINT8 if length < 256 else INT32
    countdown = xp.arange(length, 0, -1, dtype=INT32).astype(dtype)[:, None]
    return length - fold(xp, "max", mask.view(UINT8) * countdown).astype(INT32)


def first_extreme(xp: Any, name: str, piece: Any) -> tuple[Any, Any]:
    """The "max" or "min" of each line of [outer, length, inner], and its first position."""
    outer, length, inner = piece.shape
    if xp is np and inner == 1:
        places = getattr(piece, f"arg{name}")(axis=1, keepdims=True)
        return piece.reshape(-1)[places + np.arange(outer).reshape(-1, 1, 1) * length], places
    best = fold(xp, name, piece)
    found = piece == best
    # NaN is the best of any line that has one. Asking a GPU whether any has would mean a wait.
    if piece.dtype in FLOATS and (xp is not np or np.isnan(best).any()):
        found |= xp.isnan(piece)
    return best, first_true(xp, found)
