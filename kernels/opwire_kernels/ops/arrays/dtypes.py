"""NumPy 2's rules for the dtype of a result, whichever NumPy is installed."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from opwire_kernels.errors import RejectedError
from opwire_kernels.tensors import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    UINT8,
    DType,
    bits_dtype,
)
from opwire_kernels.tolerance import EXACT, FLOAT_SUM, Tolerance


def promote(dtypes: Iterable[DType], numbers: Iterable[float] = ()) -> DType:
    """The result's dtype. A Python number only turns bool into int, or either into float."""
    # Floats first, as in numpy.result_type: float16 holds int8 and uint8, but not their int16.
    ordered = sorted(dtypes, key=lambda dtype: dtype not in FLOATS)
    dtype = functools.reduce(_promote_pair, ordered, BOOL)
    for number in numbers:
        if isinstance(number, float) and dtype not in FLOATS:
            dtype = FLOAT64
        elif dtype == BOOL:
            dtype = INT64
    return dtype


def _promote_pair(first: DType, second: DType) -> DType:
    if BFLOAT16 not in (first, second):
        return np.promote_types(first, second)
    other = second if first == BFLOAT16 else first
    return BFLOAT16 if other == BFLOAT16 or other.itemsize == 1 else _promote_pair(FLOAT32, other)


def floating(dtype: DType) -> DType:
    """The smallest float dtype that holds the values of `dtype`."""
    return dtype if dtype in FLOATS else promote((FLOAT16, dtype))


def working(dtype: DType) -> DType:
    """The dtype to compute in: float32 for the 16-bit floats."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def tolerance(dtype: DType) -> Tolerance:
    return FLOAT_SUM.get(dtype, EXACT)


def holds(dtype: DType, number: float) -> bool:
    """Whether the number is in range. Only integer dtypes refuse any: floats have infinities."""
    return dtype.kind not in "iu" or np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def scalar(name: str, number: float, dtype: DType) -> Any:
    """Rounds a Python number to `dtype`, and returns it as a scalar of the working dtype."""
    if not holds(dtype, number):
        limits = np.iinfo(dtype)
        raise RejectedError(
            f"{name} is {number}; it takes the other operand's dtype, {dtype}, which holds "
            f"{limits.min} to {limits.max}. Cast that operand, or write the number as a float"
        )
    if dtype in FLOATS:
        try:
            number = float(number)
        except OverflowError:
            number = math.inf if number > 0 else -math.inf
    with np.errstate(over="ignore"):
        return np.array(number, dtype).astype(working(dtype))[()]


def load(block: Any, dtype: DType) -> Any:
    """Converts a NumPy or CuPy array to `dtype`. It may return the same array."""
    if block.dtype == BOOL:
        block = block.view(UINT8) != 0  # Any byte but 0 is true.
    elif block.dtype == BFLOAT16:
        block = block.astype(FLOAT32)  # The only cast from bfloat16 that every library has.
    return block if block.dtype == dtype else block.astype(dtype)


def load_bytes(source: DType, dtype: DType) -> int:
    """The bytes that `load` allocates for each element."""
    first = FLOAT32 if source == BFLOAT16 else source
    return first.itemsize * (source in (BOOL, BFLOAT16)) + dtype.itemsize * (first != dtype)


def store(xp: Any, block: Any, out: Any) -> None:
    """Copies a block from its working dtype into `out`."""
    xp.copyto(out, block, casting="unsafe")


def bits(array: Any) -> Any:
    """Views elements as plain bits, so one kernel moves all dtypes of a width exactly."""
    return array.view(bits_dtype(array.dtype))
