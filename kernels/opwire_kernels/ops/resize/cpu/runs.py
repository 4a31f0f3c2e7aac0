"""The CPU loops that read or write a tensor's elements, which are compiled for each dtype.

The kernels above them are compiled once. They pass a tensor as `Elements`.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from opwire_kernels.devices.cpu.floats import narrow, widen
from opwire_kernels.devices.cpu.jit import helper
from opwire_kernels.ops.resize.cpu.simd import (
    LANES,
    WHOLE_INT16,
    WHOLE_UINT16,
    Pointer,
    copy,
    pointer,
    reinterpret,
    weigher,
)
from opwire_kernels.ops.resize.spec import DTYPES
from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, INT8, INT16, UINT8

# A tensor's bytes, its dtype's place in DTYPES, and the number of an element.
Elements: TypeAlias = tuple[Pointer, int, int]
# The arrays of a Table, and the weights from one band to the next.
Bands: TypeAlias = tuple[Pointer, Pointer, Pointer, int]

_FLOAT32, _FLOAT16, _BFLOAT16 = map(DTYPES.index, (FLOAT32, FLOAT16, BFLOAT16))
_INT8, _UINT8, _INT16 = map(DTYPES.index, (INT8, UINT8, INT16))
_SIZES = tuple(dtype.itemsize for dtype in DTYPES)
_ALMOST_HALF = np.float32(0.49999997)  # A whole half would carry the float below 0.5 up to 1.
_STREAMS = 8  # Runs that are read side by side. Many more defeat the prefetcher and the cache.
_BLOCK = 4 * LANES

_weigh_block, _weigh_vector, _weigh_element = weigher(_BLOCK // LANES), weigher(1), weigher(1, 1)


def _for_any_dtype(function: Callable[..., None]) -> Callable[..., None]:
    """Turns `function(pointer, *rest)` into one that takes `(Elements, rest)`."""
    typed = helper(function)

    def dispatch(elements: Elements, rest: tuple[Any, ...]) -> None:
        data, dtype, offset = elements
        if dtype == _FLOAT32:
            typed(pointer(reinterpret(data, np.float32), offset), *rest)
        elif dtype == _FLOAT16:
            typed(pointer(reinterpret(data, np.uint16), offset), *rest)
        elif dtype == _BFLOAT16:
            typed(pointer(reinterpret(data, np.int16), offset), *rest)
        elif dtype == _INT8:
            typed(pointer(reinterpret(data, np.int8), offset), *rest)
        elif dtype == _UINT8:
            typed(pointer(data, offset), *rest)
        elif dtype == _INT16:
            typed(pointer(reinterpret(data, WHOLE_INT16), offset), *rest)
        else:
            typed(pointer(reinterpret(data, WHOLE_UINT16), offset), *rest)

    return helper(dispatch)


@_for_any_dtype
def weigh_runs(source: Pointer, sums: Pointer, length: int, band: tuple[Any, ...]) -> None:
    """`weigher`'s function, for any number of neighbours. A band of no taps writes nothing."""
    stride, weights, count, scale, onto = band
    while count > 0:
        part = stride, weights, min(count, _STREAMS), scale, onto
        done = 0
        while done + _BLOCK <= length:
            _weigh_block(pointer(sums, done), pointer(source, done), part)
            done += _BLOCK
        while done + LANES <= length:
            _weigh_vector(pointer(sums, done), pointer(source, done), part)
            done += LANES
        while done < length:
            _weigh_element(pointer(sums, done), pointer(source, done), part)
            done += 1
        source, weights = pointer(source, _STREAMS * stride), pointer(weights, _STREAMS)
        count, onto = count - _STREAMS, True


@_for_any_dtype
def add_elements(
    line: Pointer, sums: Pointer, begin: int, length: int, bands: Bands, inner: int, scale: float
) -> None:
    """Adds a source line's share of targets begin..begin+length-1, one element at a time."""
    firsts, counts, weights, taps = bands
    column, channel = divmod(begin, inner)
    for i in range(length):
        band = pointer(line, firsts[column] * inner + channel)
        total = np.float32(0)
        for tap in range(counts[column]):
            total += weights[column * taps + tap] * widen(band[tap * inner])
        sums[i] += scale * total
        channel += 1
        if channel == inner:
            column, channel = column + 1, 0


@helper
def _store_floats(target: Pointer, sums: Pointer, length: int) -> None:
    for i in range(length):
        target[i] = narrow(sums[i], target)


@helper
def _store_integers(target: Pointer, sums: Pointer, length: int, first: int, values: int) -> None:
    """Rounds halves away from zero, and saturates to the range of `values` from `first` on."""
    lowest, highest = np.int32(first), np.int32(first + values - 1)
    for i in range(length):
        whole = np.int32(sums[i] + math.copysign(_ALMOST_HALF, sums[i]))
        target[i] = min(max(whole, lowest), highest)


@helper
def store(target: Elements, sums: Pointer, length: int) -> None:
    data, dtype, offset = target
    if dtype == _FLOAT32:
        copy(pointer(reinterpret(data, np.float32), offset), sums, length)
    elif dtype == _FLOAT16:
        _store_floats(pointer(reinterpret(data, np.uint16), offset), sums, length)
    elif dtype == _BFLOAT16:
        _store_floats(pointer(reinterpret(data, np.int16), offset), sums, length)
    elif _SIZES[dtype] == 1:
        lowest = -(2**7) if dtype == _INT8 else 0
        _store_integers(pointer(data, offset), sums, length, lowest, 2**8)
    else:
        lowest = -(2**15) if dtype == _INT16 else 0
        _store_integers(pointer(reinterpret(data, np.uint16), offset), sums, length, lowest, 2**16)


@helper
def clear(elements: Pointer, length: int) -> None:
    for i in range(length):
        elements[i] = 0


@helper
def store_zeros(target: Elements, length: int) -> None:
    data, dtype, offset = target
    clear(pointer(data, offset * _SIZES[dtype]), length * _SIZES[dtype])
