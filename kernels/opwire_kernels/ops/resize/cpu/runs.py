"""The CPU loops that read or write a tensor's elements, with a branch for each dtype.

The kernels in kernels.py are compiled only once, and pass a tensor of any dtype as `Elements`.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from opwire_kernels.devices.cpu.floats import WHOLE_INT16, WHOLE_UINT16, narrow
from opwire_kernels.devices.cpu.jit import helper
from opwire_kernels.devices.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    broadcast,
    copy_run,
    do_not_unroll,
    lanes_of,
    load,
    pointer,
    reinterpret,
    store,
)
from opwire_kernels.ops.resize.spec import DTYPES
from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, INT8, INT16, UINT8, UINT16

# A tensor's bytes, its dtype's place in DTYPES, and the number of an element.
Elements: TypeAlias = tuple[Pointer, int, int]
# The arrays of a Table, and the weights from one band to the next.
Bands: TypeAlias = tuple[Pointer, Pointer, Pointer, int]
# The terms of one sum: the stride between them, their weights, their number, a factor for all
# weights, and whether the sum is added to an earlier one or replaces it.
Band: TypeAlias = tuple[int, Pointer, int, float | np.float32, bool | np.bool_]

# Wraps constants: numba compiles a helper again for each plain int that it is called with.
as_int: Callable[[int], Any] = np.intp

FLOAT32_CODE, _FLOAT16, _BFLOAT16, _INT8, _UINT8, _INT16, _UINT16 = (
    as_int(DTYPES.index(dtype))
    for dtype in (FLOAT32, FLOAT16, BFLOAT16, INT8, UINT8, INT16, UINT16)
)
_START = as_int(0)
_SIZES = tuple(dtype.itemsize for dtype in DTYPES)
_ALMOST_HALF = np.float32(0.49999997)  # Adding 0.5 would round the float just below 0.5 up to 1.
_STREAMS = 8  # Runs that are read side by side. Many more defeat the prefetcher and the cache.
_BLOCK = 4 * LANES
_ZERO = np.float32(0)


@helper
def _read(source: Elements, index: int, like: Vector) -> Vector:
    """`load`, from a tensor of any dtype."""
    data, dtype, offset = source
    if dtype == FLOAT32_CODE:
        return load(reinterpret(data, np.float32), offset + index, like)
    if dtype == _FLOAT16:
        return load(reinterpret(data, np.uint16), offset + index, like)
    if dtype == _BFLOAT16:
        return load(reinterpret(data, np.int16), offset + index, like)
    if dtype == _INT8:
        return load(reinterpret(data, np.int8), offset + index, like)
    if dtype == _UINT8:
        return load(data, offset + index, like)
    if dtype == _INT16:
        return load(reinterpret(data, WHOLE_INT16), offset + index, like)
    return load(reinterpret(data, WHOLE_UINT16), offset + index, like)


def _for_each_dtype(function: Callable[..., None]) -> Callable[..., None]:
    """Makes a helper `(elements, rest)` that calls `function(elements, *rest)`.

    Each branch inlines it with a constant dtype, so the tests in `_read` vanish from its loops.
    """
    inlined = helper(function)

    def dispatch(elements: Elements, rest: tuple[Any, ...]) -> None:
        data, dtype, offset = elements
        if dtype == FLOAT32_CODE:
            inlined((data, FLOAT32_CODE, offset), *rest)
        elif dtype == _FLOAT16:
            inlined((data, _FLOAT16, offset), *rest)
        elif dtype == _BFLOAT16:
            inlined((data, _BFLOAT16, offset), *rest)
        elif dtype == _INT8:
            inlined((data, _INT8, offset), *rest)
        elif dtype == _UINT8:
            inlined((data, _UINT8, offset), *rest)
        elif dtype == _INT16:
            inlined((data, _INT16, offset), *rest)
        else:
            inlined((data, _UINT16, offset), *rest)

    return helper(dispatch)


@helper
def weigh(sums: Pointer, source: Elements, start: int, stop: int, band: Band, zeros: Vector) -> int:
    """sums[i] = the weighted sum of a band that starts at source[i], for i from `start` on.

    It does as many vectors like `zeros` as fit before `stop`, and returns where they end.
    """
    stride, weights, count, scale, adds = band
    while start + lanes_of(zeros) <= stop:
        total = load(sums, start, zeros) if adds else zeros
        for tap in range(count):
            do_not_unroll()
            total += weights[tap] * scale * _read(source, start + tap * stride, zeros)
        store(sums, start, total)
        start += lanes_of(zeros)
    return start


@_for_each_dtype
def weigh_runs(source: Elements, sums: Pointer, length: int, band: Band) -> None:
    """`weigh`, for any length. A band of no taps writes nothing."""
    stride, weights, count, scale, adds = band
    while count > 0:
        part = stride, weights, min(count, _STREAMS), scale, adds
        done = weigh(sums, source, _START, length, part, broadcast(_ZERO, _BLOCK))
        done = weigh(sums, source, done, length, part, broadcast(_ZERO, LANES))
        weigh(sums, source, done, length, part, broadcast(_ZERO, 1))
        source = source[0], source[1], source[2] + _STREAMS * stride
        weights, count, adds = pointer(weights, _STREAMS), count - _STREAMS, True


@_for_each_dtype
def add_elements(
    line: Elements, sums: Pointer, begin: int, length: int, bands: Bands, inner: int, scale: float
) -> None:
    """Adds a source line's share of targets begin..begin+length-1, one element at a time."""
    firsts, counts, weights, taps = bands
    column, channel = divmod(begin, inner)
    for i in range(length):
        first, total = firsts[column] * inner + channel, _ZERO
        for tap in range(counts[column]):
            total += weights[column * taps + tap] * _read(line, first + tap * inner, _ZERO)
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
def store_sums(target: Elements, sums: Pointer, length: int) -> None:
    data, dtype, offset = target
    if dtype == FLOAT32_CODE:
        copy_run(reinterpret(data, np.float32), offset, sums, 0, length)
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
