"""Converts between NumPy arrays and the wire: a TensorType, and dense little-endian bytes."""

import functools
from collections.abc import Iterator
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from opwire._wire import messages
from opwire._wire.framing import CHUNK_BYTES

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

DTYPE_CODES: dict[str, Any] = {
    name.removeprefix("DATA_TYPE_").lower(): code
    for name, code in messages.DataType.items()
    if code
}
_TINY_BYTES = 4096  # Copying this few bytes is quicker than making a view of them.
_DTYPE_NAMES = {code: name for name, code in DTYPE_CODES.items()}


@functools.lru_cache(maxsize=64)  # `dtype.name` is slow.
def dtype_code(dtype: DType) -> Any:
    """A DataType, or None if the wire has none for it."""
    return DTYPE_CODES.get(dtype.name)


@functools.cache
def dtype_from_code(code: int) -> DType:
    """Raises KeyError for a code that this release does not know."""
    name = _DTYPE_NAMES[code]
    if name == "bfloat16":
        try:
            import ml_dtypes
        except ImportError as error:
            raise ImportError("bfloat16 arrays need the package ml-dtypes") from error
        return cast(DType, np.dtype(ml_dtypes.bfloat16))
    little_endian = np.dtype(name).newbyteorder("<")
    return np.dtype(little_endian.str)  # Respelled, so that it prints as "float32".


def bytes_of(dense: Array) -> memoryview:
    """The memory of a dense array. The buffer protocol alone would refuse bfloat16."""
    return dense.reshape(-1).view(np.uint8).data


def wire_bytes(array: Array) -> memoryview:
    """Copies only if the array is tiny, strided or big-endian."""
    dtype = dtype_from_code(dtype_code(array.dtype))
    if array.nbytes <= _TINY_BYTES and array.dtype == dtype:
        return memoryview(array.tobytes())
    return bytes_of(np.ascontiguousarray(array, dtype))


def chunks(array: Array) -> Iterator[memoryview]:
    """The array's wire bytes in pieces, so that no more than a piece is ever copied."""
    if array.size == 0:
        return
    if array.flags.c_contiguous:
        array = array.reshape(-1)
    rows = CHUNK_BYTES // (array.nbytes // len(array))
    if rows == 0:
        for row in array:
            yield from chunks(row)
    else:
        for start in range(0, len(array), rows):
            yield wire_bytes(array[start : start + rows])
