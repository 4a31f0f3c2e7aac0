"""The context manager that every call into CUDA runs in."""

from collections.abc import Callable
from types import TracebackType

import opwire_kernels.devices.cuda.installation  # noqa: F401 - readies CuPy's import
from opwire_kernels.errors import DeviceFaultError, OutOfMemoryError

# isort: split
from cupy.cuda import driver, memory, runtime
from cupy_backends.cuda.libs import cublas

_CUDA_OUT_OF_MEMORY = 2  # The same number in the runtime and in the driver.
_CUBLAS_ALLOC_FAILED = 3


class Context:
    """Selects the GPU for the calling thread, and turns CUDA's errors into ours."""

    def __init__(self, index: int, release_idle_memory: Callable[[], None]) -> None:
        self._index = index
        self._release_idle_memory = release_idle_memory

    def __enter__(self) -> None:
        # Since CUDA 12 this also makes the context current, which the driver's calls need.
        # Other code on this thread may have chosen another device since the last time.
        try:
            runtime.setDevice(self._index)
        except runtime.CUDARuntimeError as error:
            raise DeviceFaultError(str(error)) from error

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            return
        if isinstance(error, memory.OutOfMemoryError):
            raise OutOfMemoryError(str(error)) from error
        if isinstance(error, runtime.CUDARuntimeError | driver.CUDADriverError):
            out_of_memory = error.status == _CUDA_OUT_OF_MEMORY
        elif isinstance(error, cublas.CUBLASError):
            out_of_memory = error.status == _CUBLAS_ALLOC_FAILED
        else:
            return
        _raise_if_broken()
        if out_of_memory:
            self._release_idle_memory()  # The driver and cuBLAS cannot use our cached blocks.
            raise OutOfMemoryError(str(error)) from error


def _raise_if_broken() -> None:
    """Finds out whether an error was fatal: if so, every later CUDA call fails too."""
    try:
        runtime.deviceSynchronize()
    except runtime.CUDARuntimeError as error:
        raise DeviceFaultError(str(error)) from error
