"""Element types, and tensors described without their data."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
BOOL: DType = np.dtype(np.bool_)  # Any byte but 0 is true: a client may send any.

FLOATS = (FLOAT32, FLOAT16, BFLOAT16, FLOAT64)
ALL_DTYPES = (*FLOATS, INT8, INT16, INT32, INT64, UINT8, UINT16, BOOL)

MAX_RANK = 7


class Shaped(Protocol):
    """Anything with a shape and a dtype: an array on either device, or a description of one."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


@dataclass(frozen=True, init=False)
class TensorSpec:
    """A tensor without its data.

    Attributes:
        shape: A tuple of lengths. A list is taken too.
        dtype: A NumPy dtype. Anything that `numpy.dtype` understands is taken too.
    """

    shape: Shape
    dtype: DType

    def __init__(self, shape: int | Sequence[int], dtype: DTypeLike) -> None:
        fields = vars(self)  # A frozen dataclass refuses plain assignment.
        fields["shape"] = (shape,) if isinstance(shape, int) else tuple(shape)
        fields["dtype"] = np.dtype(dtype)

    @staticmethod
    def of(tensor: Shaped) -> TensorSpec:
        return TensorSpec(tensor.shape, tensor.dtype)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    ndim = rank  # NumPy's name, which authors of plug-ins will try.

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @functools.cached_property
    def nbytes(self) -> int:
        """The number of bytes."""
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class UpTo:
    """A result whose first axis may turn out shorter than in `spec`.

    It can be returned, or kept as a remote tensor, but cannot feed another node of its graph.
    """

    spec: TensorSpec


def spec(shape: int | Shape, dtype: DTypeLike) -> TensorSpec:
    return TensorSpec(shape, dtype)


@functools.cache
def bits_dtype(dtype: DType) -> DType:
    """The unsigned type of the same width, so that one copying kernel serves several dtypes."""
    return np.dtype(f"u{dtype.itemsize}")


def as_bits(array: Array) -> Array:
    return array.view(bits_dtype(array.dtype))


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
