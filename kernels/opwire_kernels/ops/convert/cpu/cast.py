"""The CPU kernel of cast, between the common dtypes.

Values pass through a small float32 buffer, so each dtype needs one loop in and one out. A float32 x
or y skips the buffer. Arrays come as bytes, with their dtype's position in COMMON_DTYPES.
"""

from typing import TypeAlias

import numpy as np

from opwire_kernels.devices.cpu.floats import narrow, widen
from opwire_kernels.devices.cpu.jit import helper, kernel
from opwire_kernels.ops.convert.spec import COMMON_DTYPES
from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, INT8, UINT8, Array

_Coefficients: TypeAlias = tuple[np.float32, np.float32]  # Scale and shift.

_FLOAT32, _FLOAT16, _BFLOAT16, _INT8, _UINT8 = map(
    COMMON_DTYPES.index, (FLOAT32, FLOAT16, BFLOAT16, INT8, UINT8)
)
_UNCHANGED = np.float32(1), np.float32(-0.0)
_STRETCH = 4096  # Elements in the buffer, which stays in the first-level cache.
_LAST_FLOAT_IN_INT32 = 2**31 - 128


@helper
def _scaled(value: np.float32, coefficients: _Coefficients) -> np.float32:
    return value * coefficients[0] + coefficients[1]


@helper
def _widen(source: Array, start: int, values: Array, coefficients: _Coefficients) -> None:
    for i in range(values.size):
        values[i] = _scaled(widen(source[np.uint64(start + i)]), coefficients)


@helper
def _narrow(values: Array, coefficients: _Coefficients, target: Array, start: int) -> None:
    for i in range(values.size):
        target[np.uint64(start + i)] = narrow(_scaled(values[i], coefficients), target)


@helper
def _saturate(
    values: Array, coefficients: _Coefficients, target: Array, start: int, lowest: int, highest: int
) -> None:
    low, high = np.float32(lowest), np.float32(min(highest, _LAST_FLOAT_IN_INT32))
    for i in range(values.size):
        value = _scaled(values[i], coefficients)
        value = np.float32(0) if np.isnan(value) else value
        whole = np.int32(np.rint(min(max(value, low), high)))
        target[np.uint64(start + i)] = np.int32(highest) if value > high else whole


@helper
def _read(x: Array, dtype: int, start: int, values: Array, coefficients: _Coefficients) -> None:
    if dtype == _FLOAT32:
        _widen(x.view(np.float32), start, values, coefficients)
    elif dtype == _FLOAT16:
        _widen(x.view(np.uint16), start, values, coefficients)
    elif dtype == _BFLOAT16:
        _widen(x.view(np.int16), start, values, coefficients)
    elif dtype == _INT8:
        _widen(x.view(np.int8), start, values, coefficients)
    elif dtype == _UINT8:
        _widen(x, start, values, coefficients)
    else:
        _widen(x.view(np.int32), start, values, coefficients)


@helper
def _write(values: Array, coefficients: _Coefficients, y: Array, dtype: int, start: int) -> None:
    if dtype == _FLOAT16:
        _narrow(values, coefficients, y.view(np.uint16), start)
    elif dtype == _BFLOAT16:
        _narrow(values, coefficients, y.view(np.int16), start)
    elif dtype == _INT8:
        _saturate(values, coefficients, y.view(np.int8), start, -128, 127)
    elif dtype == _UINT8:
        _saturate(values, coefficients, y, start, 0, 255)
    else:
        _saturate(values, coefficients, y.view(np.int32), start, -(2**31), 2**31 - 1)


@kernel
def cast_elements(
    start: int,
    stop: int,
    x: Array,
    x_dtype: int,
    y: Array,
    y_dtype: int,
    coefficients: _Coefficients,
) -> None:
    stretch = np.empty(_STRETCH, np.float32)
    for first in range(start, stop, _STRETCH):
        last = min(first + _STRETCH, stop)
        if y_dtype == _FLOAT32:
            _read(x, x_dtype, first, y.view(np.float32)[first:last], coefficients)
            continue
        if x_dtype == _FLOAT32:
            values = x.view(np.float32)[first:last]
        else:
            values = stretch[: last - first]
            _read(x, x_dtype, first, values, _UNCHANGED)
        _write(values, coefficients, y, y_dtype, first)
