"""The GPU interface on CuPy's bindings of the CUDA runtime, the driver and cuBLAS.

Copies return when they are done and operators end with a wait, so a tensor has no work pending
when it is released, and its block may be reused on any stream at once.
"""

import contextlib
import ctypes
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opwire_kernels.devices.gpu import Dimensions, Gemm, Gpu, GpuTensor, Matrices
from opwire_kernels.devices.kernel import Kernel, Module
from opwire_kernels.devices.nvrtc import compile_module  # Also readies CuPy's import.
from opwire_kernels.errors import DeviceFaultError, DeviceUnavailableError, OutOfMemoryError
from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, TensorSpec

# isort: split
import cupy
from cupy.cuda import driver, runtime
from cupy_backends.cuda.libs import cublas

MIN_COMPUTE_CAPABILITY = 75

_STAGING_BYTES = 2 << 20
_CUDA_OUT_OF_MEMORY = 2  # The same number in the runtime and in the driver.
_CUBLAS_ALLOC_FAILED = 3
# CuPy does not name this one. It keeps the partial sums of 16-bit products in float32.
_CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_CUDA_TYPES = {
    FLOAT32: runtime.CUDA_R_32F,
    FLOAT16: runtime.CUDA_R_16F,
    BFLOAT16: runtime.CUDA_R_16BF,
}
_ZERO, _ONE = ctypes.c_float(0), ctypes.c_float(1)


class _CopyLane:
    """A stream with a pinned buffer, so that copies overlap other calls' kernels."""

    def __init__(self, resources: contextlib.ExitStack) -> None:
        self.lock = threading.Lock()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self.address = runtime.hostAlloc(_STAGING_BYTES, 0)
        resources.callback(runtime.freeHost, self.address)
        self.staging = np.ctypeslib.as_array(
            (ctypes.c_uint8 * _STAGING_BYTES).from_address(self.address)
        )

    def copy(self, target: int, source: int, size: int, direction: int) -> None:
        runtime.memcpyAsync(target, source, size, direction, self._stream.ptr)
        self._stream.synchronize()


class CupyGpu(Gpu):
    def __init__(self, index: int) -> None:
        self.name = f"cuda:{index}"
        self._index = index
        self._resources = contextlib.ExitStack()  # What CuPy does not release by itself.
        self._functions: dict[Module, dict[str, int]] = {}
        try:
            self._open()
        except (RuntimeError, ImportError, OSError) as error:  # The last two: a missing library.
            raise DeviceUnavailableError(f"{self.name} cannot be opened: {error}") from error

    def _open(self) -> None:
        properties = runtime.getDeviceProperties(self._index)
        self.compute_capability = properties["major"] * 10 + properties["minor"]
        self.description = f"{properties['name'].decode()}, sm_{self.compute_capability}"
        if self.compute_capability < MIN_COMPUTE_CAPABILITY:
            raise RuntimeError(
                f"it is a {self.description}; sm_{MIN_COMPUTE_CAPABILITY} is the least"
            )
        runtime.setDevice(self._index)
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._uploads, self._downloads = _CopyLane(self._resources), _CopyLane(self._resources)
        # Apart, so that a small stored tensor cannot pin the large scratch block it was cut from.
        self._scratch_pool, self._lasting_pool = cupy.cuda.MemoryPool(), cupy.cuda.MemoryPool()
        self._cublas = cublas.create()
        self._resources.callback(cublas.destroy, self._cublas)
        cublas.setMathMode(self._cublas, _CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
        self.memory, _ = runtime.memGetInfo()

    def _allocate(self, spec: TensorSpec, *, lasting: bool) -> GpuTensor:
        pool = self._lasting_pool if lasting else self._scratch_pool
        with self._cuda():
            return GpuTensor(spec.shape, spec.dtype, pool.malloc(spec.nbytes))

    def write(self, tensor: GpuTensor, offset: int, data: memoryview) -> None:
        source, lane = np.frombuffer(data, np.uint8), self._uploads
        for start in range(0, source.size, _STAGING_BYTES):
            piece = source[start : start + _STAGING_BYTES]
            with lane.lock, self._cuda():
                lane.staging[: piece.size] = piece
                target = tensor.address + offset + start
                lane.copy(target, lane.address, piece.size, runtime.memcpyHostToDevice)

    def read(self, tensor: GpuTensor, offset: int, size: int) -> memoryview:
        target, lane = np.empty(size, np.uint8), self._downloads
        for start in range(0, size, _STAGING_BYTES):
            piece = target[start : start + _STAGING_BYTES]
            with lane.lock, self._cuda():
                source = tensor.address + offset + start
                lane.copy(lane.address, source, piece.size, runtime.memcpyDeviceToHost)
                piece[:] = lane.staging[: piece.size]
        return target.data

    def fill(self, tensor: GpuTensor, byte: int) -> None:
        with self._cuda():
            runtime.memsetAsync(tensor.address, byte, tensor.nbytes, self._stream.ptr)

    def copy(self, target: GpuTensor, source: GpuTensor) -> None:
        with self._cuda():
            direction, stream = runtime.memcpyDeviceToDevice, self._stream.ptr
            runtime.memcpyAsync(target.address, source.address, target.nbytes, direction, stream)

    def launch(
        self,
        kernel: Kernel,
        grid: Dimensions,
        block: Dimensions,
        arguments: Sequence[Any],
        shared: int,
    ) -> None:
        # The driver takes an array of pointers to the values, and copies them before it returns.
        values = [_argument_bytes(argument) for argument in arguments]
        pointers = (ctypes.c_char_p * len(values))(*values)
        with self._cuda():
            function, stream = self._function(kernel), self._stream.ptr
            driver.launchKernel(
                function, *grid, *block, shared, stream, ctypes.addressof(pointers), 0
            )

    def gemm(self, product: Gemm, *, tf32: bool) -> None:
        a, b, c = product.a, product.b, product.c
        use_tf32 = tf32 and a.tensor.dtype == FLOAT32 and self.compute_capability >= 80
        # cuBLAS is column-major, and sees each matrix transposed: so it is asked for c' = b' a'.
        with self._cuda():
            cublas.gemmStridedBatchedEx(
                self._cublas,
                cublas.CUBLAS_OP_T if b.transposed else cublas.CUBLAS_OP_N,
                cublas.CUBLAS_OP_T if a.transposed else cublas.CUBLAS_OP_N,
                product.n,
                product.m,
                product.k,
                ctypes.addressof(_ONE),
                *_operand(b),
                *_operand(a),
                ctypes.addressof(_ONE if product.accumulate else _ZERO),
                *_operand(c),
                product.batch,
                cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if use_tf32 else cublas.CUBLAS_COMPUTE_32F,
                cublas.CUBLAS_GEMM_DEFAULT,
            )

    def synchronize(self) -> None:
        with self._cuda():
            self._stream.synchronize()

    def release_idle_memory(self) -> None:
        with self._cuda():
            self._empty_pools()

    def close(self) -> None:
        with contextlib.suppress(DeviceFaultError), self._cuda():
            self._empty_pools()
            self._resources.close()

    def _empty_pools(self) -> None:
        self._scratch_pool.free_all_blocks()
        self._lasting_pool.free_all_blocks()

    def _function(self, kernel: Kernel) -> int:
        if kernel.module not in self._functions:
            cubin = compile_module(kernel.module, self.compute_capability)
            loaded = driver.moduleLoadData(cubin.code)
            self._resources.callback(driver.moduleUnload, loaded)
            self._functions[kernel.module] = {
                name: driver.moduleGetFunction(loaded, symbol)
                for name, symbol in cubin.symbols.items()
            }
        return self._functions[kernel.module][kernel.name]

    @contextlib.contextmanager
    def _cuda(self) -> Iterator[None]:
        """Readies the calling thread, and translates what CUDA raises."""
        try:
            # Since CUDA 12 this also makes the context current, which the driver's calls need.
            # Other code on this thread may have chosen another device since the last time.
            runtime.setDevice(self._index)
            # The pools key their blocks on the current stream, and CuPy hands it to cuBLAS.
            with self._stream:
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise OutOfMemoryError(str(error)) from error
        except (runtime.CUDARuntimeError, driver.CUDADriverError, cublas.CUBLASError) as error:
            _raise_if_broken()
            blas = isinstance(error, cublas.CUBLASError)
            if error.status == (_CUBLAS_ALLOC_FAILED if blas else _CUDA_OUT_OF_MEMORY):
                self._empty_pools()  # The driver and cuBLAS cannot take from them.
                raise OutOfMemoryError(str(error)) from error
            raise


def _raise_if_broken() -> None:
    """An error that has corrupted the context comes back from every later call."""
    try:
        runtime.deviceSynchronize()
    except runtime.CUDARuntimeError as error:
        raise DeviceFaultError(str(error)) from error


def _argument_bytes(argument: Any) -> bytes:
    if argument is None or isinstance(argument, GpuTensor):
        return np.uint64(0 if argument is None else argument.address).tobytes()
    return bytes(argument.tobytes())


def _operand(matrices: Matrices) -> tuple[int, int, int, int]:
    tensor = matrices.tensor
    return tensor.address, _CUDA_TYPES[tensor.dtype], matrices.row_stride, matrices.batch_stride
