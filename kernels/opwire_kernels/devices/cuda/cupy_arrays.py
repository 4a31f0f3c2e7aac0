"""Puts CuPy's array functions on the server's stream and in its memory.

Left alone they use the null stream and CuPy's default pool. They would then race with the server's
kernels, and take memory that the ledger has promised to others.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

import opwire_kernels.devices.cuda.installation  # noqa: F401 - readies CuPy's import
from opwire_kernels.devices.arrays import Arrays
from opwire_kernels.devices.cuda.gpu import Gpu, GpuTensor
from opwire_kernels.errors import PluginError
from opwire_kernels.tensors import UINT8, TensorSpec

# isort: split
import cupy
from cupy.cuda import memory


@contextlib.contextmanager
def cupy_arrays(gpu: Gpu, index: int, stream: Any, limit: int) -> Iterator[Arrays]:
    """CuPy keeps both settings for each thread, so this thread must run nothing else meanwhile."""
    lender = _Lender(gpu, index, limit)
    try:
        with stream, cupy.cuda.using_allocator(lender.allocate):
            yield Arrays(cupy, lender.borrow, lender.store)
    except MemoryError as error:
        if lender.refusal is None:
            raise
        raise PluginError(lender.refusal) from error


def view(tensor: GpuTensor | None, index: int) -> Any:
    """A CuPy array of the tensor's own memory."""
    if tensor is None:
        return None
    return cupy.ndarray(tensor.shape, tensor.dtype, _pointer(tensor, tensor, index))


def _pointer(tensor: GpuTensor, owner: object, index: int) -> Any:
    return memory.MemoryPointer(
        memory.UnownedMemory(tensor.address, tensor.nbytes, owner, index), 0
    )


class _Lender:
    def __init__(self, gpu: Gpu, index: int, limit: int) -> None:
        self._gpu, self._index, self._limit = gpu, index, limit
        # Kept here, because CuPy's sorts swallow an allocator's MemoryError and raise their own.
        self.refusal: str | None = None
        self._lent = 0
        self._returned: list[int] = []  # Any thread may free an array, and append is atomic.

    def allocate(self, nbytes: int) -> Any:
        while self._returned:
            self._lent -= self._returned.pop()
        if self._lent + nbytes > self._limit:
            self.refusal = (
                f"its arrays need {self._lent + nbytes} bytes at once, and it has reserved "
                f"{self._limit}; its author must declare more with workspace="
            )
            raise MemoryError(self.refusal)
        tensor = self._new_tensor(TensorSpec((nbytes,), UINT8))
        self._lent += nbytes
        return _pointer(tensor, _Loan(tensor, self._returned), self._index)

    def borrow(self, tensor: GpuTensor) -> Any:
        """A copy, since CuPy has no read-only arrays, and other calls may use this tensor."""
        duplicate = self._new_tensor(TensorSpec.of(tensor))
        if tensor.size:
            self._gpu.copy(duplicate, tensor)
        return view(duplicate, self._index)

    def store(self, array: Any) -> GpuTensor:
        tensor = self._new_tensor(TensorSpec.of(array))
        if tensor.size and isinstance(array, cupy.ndarray):
            cupy.copyto(view(tensor, self._index), array)
        elif tensor.size:
            self._gpu.write(tensor, 0, np.ascontiguousarray(array).reshape(-1).view(UINT8).data)
        return tensor

    def _new_tensor(self, spec: TensorSpec) -> GpuTensor:
        # A CuPy pool keeps idle blocks apart for each current stream, and all others use this one.
        with cupy.cuda.Stream.null:
            tensor = self._gpu.allocate(spec)
        self._gpu.follow_uploads()  # An abandoned upload may still be writing to the block.
        return tensor


class _Loan:
    """Holds a tensor for as long as CuPy uses its memory."""

    def __init__(self, tensor: GpuTensor, returned: list[int]) -> None:
        self._tensor, self._returned = tensor, returned

    def __del__(self) -> None:
        self._returned.append(self._tensor.nbytes)
