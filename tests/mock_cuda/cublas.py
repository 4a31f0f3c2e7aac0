"""The functions of cuBLAS that CuPy calls for us. They follow the cuBLAS manual."""

from ctypes import c_double, c_float, c_int, c_longlong

import numpy as np

from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from tests.mock_cuda.api import Address, Handle, WordResult
from tests.mock_cuda.entry_points import StatusError

# From cublas_api.h and library_types.h.
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
ALLOC_FAILED, INVALID_VALUE, EXECUTION_FAILED, NOT_SUPPORTED = 3, 7, 13, 15
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_DTYPES = {0: FLOAT32, 1: FLOAT64, 2: FLOAT16, 14: BFLOAT16}
_SECONDS_OF_A_PRODUCT = 1e-5
_COMPUTE_TYPES = {FLOAT32: (COMPUTE_32F, COMPUTE_32F_FAST_TF32), FLOAT64: (COMPUTE_64F,)}


class _Operand:
    """Column-major: element (i, j) of matrix n lies at n * stride + i + j * leading."""

    def __init__(self, address, code, leading, stride, shape, *, transposed=False):
        """`shape` is that of the operand, after any transposition."""
        count, rows, columns = shape
        if leading < max(1, columns if transposed else rows):
            raise StatusError(INVALID_VALUE)
        self.dtype = _DTYPES[code]
        steps = (stride, leading, 1) if transposed else (stride, 1, leading)
        self._strides = [step * self.dtype.itemsize for step in steps]
        self._address, self._shape = address, (count, rows, columns)

    def view(self, memory):
        last = sum((size - 1) * step for size, step in zip(self._shape, self._strides, strict=True))
        data = memory.view(self._address, last + self.dtype.itemsize)
        return np.ndarray(self._shape, self.dtype, data, 0, self._strides)


class Cublas:
    def __init__(self, card):
        self._card = card
        self._math_mode = self._stream = 0

    def cublasCreate_v2(self, handle: WordResult):
        with self._card.call("cublasCreate"):
            handle[0] = self._card.new_handle("cuBLAS")

    def cublasDestroy_v2(self, handle: Handle):
        with self._card.call("cublasDestroy", EXECUTION_FAILED):
            del self._card.handles[handle]

    def cublasSetMathMode(self, handle: Handle, mode: c_int):
        self._math_mode = mode

    def cublasSetStream_v2(self, handle: Handle, stream: Handle):
        self._stream = stream

    def cublasGemmStridedBatchedEx(
        self, handle: Handle, transpose_a: c_int, transpose_b: c_int,
        m: c_int, n: c_int, k: c_int, alpha: Address,
        a_address: Address, a_type: c_int, a_leading: c_int, a_stride: c_longlong,
        b_address: Address, b_type: c_int, b_leading: c_int, b_stride: c_longlong,
        beta: Address,
        c_address: Address, c_type: c_int, c_leading: c_int, c_stride: c_longlong,
        batch: c_int, compute_type: c_int, algorithm: c_int,
    ):  # fmt: skip
        """C = alpha op(A) op(B) + beta C, where op(A) is m by k and op(B) is k by n."""
        scalar, wide = (c_double, FLOAT64) if compute_type == COMPUTE_64F else (c_float, FLOAT32)
        card = self._card
        alpha, beta = (scalar.from_address(factor).value for factor in (alpha, beta))
        assert self._math_mode == _DISALLOW_REDUCED_PRECISION_REDUCTION
        a = _Operand(a_address, a_type, a_leading, a_stride, (batch, m, k), transposed=transpose_a)
        b = _Operand(b_address, b_type, b_leading, b_stride, (batch, k, n), transposed=transpose_b)
        c = _Operand(c_address, c_type, c_leading, c_stride, (batch, m, n))
        allowed = _COMPUTE_TYPES.get(a.dtype, (COMPUTE_32F,))
        if a.dtype != b.dtype or c.dtype not in (a.dtype, wide) or compute_type not in allowed:
            raise StatusError(NOT_SUPPORTED)

        def multiply():
            left, right, result = (operand.view(card.memory) for operand in (a, b, c))
            with np.errstate(all="ignore"):
                sums = alpha * (left.astype(wide) @ right.astype(wide))
                # With a beta of zero, C need not hold numbers.
                result[...] = sums + beta * result.astype(wide) if beta else sums

        with card.call("cublasGemm", EXECUTION_FAILED):
            card.counts[f"compute type {compute_type}"] += 1
            card.enqueue(self._stream, multiply, _SECONDS_OF_A_PRODUCT)
