"""The CPU kernel of cast.

Stretches pass through float32 in the first-level cache, so six loops in and six out serve every
pair of dtypes. Arrays come as bytes, with their dtype's position in CAST_DTYPES.
"""

import numpy as np

from opwire_kernels.convert.spec import CAST_DTYPES
from opwire_kernels.devices.jit import helper, kernel, narrow, widen
from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, INT8, UINT8, Array

_FLOAT32, _FLOAT16, _BFLOAT16, _INT8, _UINT8 = map(
    CAST_DTYPES.index, (FLOAT32, FLOAT16, BFLOAT16, INT8, UINT8)
)
_STRETCH = 4096
_LAST_FLOAT_IN_INT32 = 2**31 - 128


@helper
def _scale(source: Array, start: int, values: Array, scale: np.float32, shift: np.float32) -> None:
    for i in range(values.size):
        values[i] = widen(source[np.uint64(start + i)]) * scale + shift


@helper
def _narrow(values: Array, target: Array, start: int) -> None:
    for i in range(values.size):
        target[np.uint64(start + i)] = narrow(values[i], target)


@helper
def _saturate(values: Array, target: Array, start: int, lowest: int, highest: int) -> None:
    low, high = np.float32(lowest), np.float32(min(highest, _LAST_FLOAT_IN_INT32))
    for i in range(values.size):
        value = np.float32(0) if np.isnan(values[i]) else values[i]
        whole = np.int32(np.rint(min(max(value, low), high)))
        target[np.uint64(start + i)] = np.int32(highest) if value > high else whole


@helper
def _read(
    x: Array, dtype: int, start: int, values: Array, scale: np.float32, shift: np.float32
) -> None:
    if dtype == _FLOAT32:
        _scale(x.view(np.float32), start, values, scale, shift)
    elif dtype == _FLOAT16:
        _scale(x.view(np.uint16), start, values, scale, shift)
    elif dtype == _BFLOAT16:
        _scale(x.view(np.int16), start, values, scale, shift)
    elif dtype == _INT8:
        _scale(x.view(np.int8), start, values, scale, shift)
    elif dtype == _UINT8:
        _scale(x, start, values, scale, shift)
    else:
        _scale(x.view(np.int32), start, values, scale, shift)


@helper
def _write(values: Array, y: Array, dtype: int, start: int) -> None:
    if dtype == _FLOAT32:
        _narrow(values, y.view(np.float32), start)
    elif dtype == _FLOAT16:
        _narrow(values, y.view(np.uint16), start)
    elif dtype == _BFLOAT16:
        _narrow(values, y.view(np.int16), start)
    elif dtype == _INT8:
        _saturate(values, y.view(np.int8), start, -128, 127)
    elif dtype == _UINT8:
        _saturate(values, y, start, 0, 255)
    else:
        _saturate(values, y.view(np.int32), start, -(2**31), 2**31 - 1)


@kernel
def cast_elements(
    start: int,
    stop: int,
    x: Array,
    x_dtype: int,
    y: Array,
    y_dtype: int,
    scale: np.float32,
    shift: np.float32,
) -> None:
    stretch = np.empty(_STRETCH, np.float32)
    for first in range(start, stop, _STRETCH):
        values = stretch[: stop - first]
        _read(x, x_dtype, first, values, scale, shift)
        _write(values, y, y_dtype, first)
