"""Stands in for CuPy's binding of cuBLAS. It follows the cuBLAS manual, and not gemm.py."""

import ctypes

import numpy as np

from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32

# From cublas_api.h and library_types.h.
CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
}
ALLOC_FAILED, INVALID_VALUE, EXECUTION_FAILED, NOT_SUPPORTED = 3, 7, 13, 15
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_DTYPES = {0: FLOAT32, 2: FLOAT16, 14: BFLOAT16}
_HANDLE = 0xB1A5


class CublasError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"cuBLAS status {status}")
        self.status = status


class _Operand:
    """Column-major: element (i, j) of matrix n lies at n * stride + i + j * leading."""

    def __init__(self, address, code, leading, stride, shape):
        count, rows, columns = shape
        if leading < max(1, rows):
            raise CublasError(INVALID_VALUE)
        n, i, j = np.ogrid[:count, :rows, :columns]
        self.dtype = _DTYPES[code]
        self._address = address
        self._positions = n * stride + i + j * leading

    def _span(self, card):
        size = (int(self._positions.max()) + 1) * self.dtype.itemsize
        return np.frombuffer(bytearray(card.read(self._address, size)), self.dtype)

    def load(self, card):
        return self._span(card)[self._positions].astype(FLOAT32)

    def store(self, card, values):
        span = self._span(card)
        span[self._positions] = values
        card.write(self._address, span.tobytes())


class Cublas:
    def __init__(self, card):
        self._card = card
        self._math_mode = 0
        self.compute_types = []

    def create(self):
        self._card.check()
        self._card.handles[_HANDLE] = self
        return _HANDLE

    def destroy(self, handle):
        del self._card.handles[handle]

    def setMathMode(self, handle, mode):
        self._math_mode = mode

    def gemmStridedBatchedEx(
        self, handle, transa, transb, m, n, k, alpha,
        A, Atype, lda, strideA,
        B, Btype, ldb, strideB,
        beta,
        C, Ctype, ldc, strideC,
        batchCount, computeType, algo,
    ):  # fmt: skip
        """C = alpha op(A) op(B) + beta C, where op(A) is m by k and op(B) is k by n."""
        card = self._card
        card.check(lambda _: CublasError(EXECUTION_FAILED))
        assert handle in card.handles
        assert self._math_mode == _DISALLOW_REDUCED_PRECISION_REDUCTION
        a = _Operand(A, Atype, lda, strideA, (batchCount, *((k, m) if transa else (m, k))))
        b = _Operand(B, Btype, ldb, strideB, (batchCount, *((n, k) if transb else (k, n))))
        c = _Operand(C, Ctype, ldc, strideC, (batchCount, m, n))
        self._check_types(a.dtype, b.dtype, c.dtype, computeType)
        alpha, beta = (ctypes.c_float.from_address(scalar).value for scalar in (alpha, beta))

        def multiply():
            left, right = a.load(card), b.load(card)
            left = left.swapaxes(1, 2) if transa else left
            right = right.swapaxes(1, 2) if transb else right
            # With a beta of zero, C need not hold numbers.
            c.store(card, alpha * (left @ right) + (beta * c.load(card) if beta else 0))

        card.enqueue(card.thread.stream, multiply)  # CuPy passes its current stream on.

    def _check_types(self, a, b, c, compute_type):
        self.compute_types.append(compute_type)
        allowed = [CONSTANTS["CUBLAS_COMPUTE_32F"]]
        if a == FLOAT32:
            allowed.append(CONSTANTS["CUBLAS_COMPUTE_32F_FAST_TF32"])
        if a != b or c not in (a, FLOAT32) or compute_type not in allowed:
            raise CublasError(NOT_SUPPORTED)
