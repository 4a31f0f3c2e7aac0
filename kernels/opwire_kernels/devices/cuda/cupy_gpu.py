"""The GPU interface on CuPy's bindings of the CUDA runtime, the driver and cuBLAS.

Operators and small copies share the compute stream, so a released block may be reused there at
once: its next user is queued behind its last. Chunks travel on two more streams, by these rules:

- An upload starts after the compute work that was queued when its tensor was made, which may
  still be using the block.
- Compute work starts after the chunks that were queued before it. It may read them, or may have
  been given the block of an upload that was abandoned.
- A download starts after the compute work before it, and holds its tensors while it is wanted.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from opwire_kernels.devices.arrays import Arrays
from opwire_kernels.devices.base import chunks_of
from opwire_kernels.devices.cuda.cupy_arrays import cupy_arrays, view
from opwire_kernels.devices.cuda.cupy_context import Context  # Also readies CuPy's import.
from opwire_kernels.devices.cuda.cupy_jpeg import JpegDecoders
from opwire_kernels.devices.cuda.cupy_memory import PAGE_BYTES, Blocks, block_size
from opwire_kernels.devices.cuda.cupy_streams import Event, Stream
from opwire_kernels.devices.cuda.cupy_transfers import PIECE_BYTES, Download, Receiver, Sender
from opwire_kernels.devices.cuda.gpu import Dimensions, Gemm, Gpu, GpuTensor, Matrices
from opwire_kernels.devices.cuda.kernel import Kernel, Module
from opwire_kernels.devices.cuda.nvrtc import compile_module
from opwire_kernels.errors import DeviceFaultError, DeviceUnavailableError
from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, TensorSpec, ceil_div

# isort: split
import cupy
from cupy.cuda import driver, runtime
from cupy_backends.cuda.libs import cublas

MIN_COMPUTE_CAPABILITY = 75

_SMALL_RING_BYTES = 8 << 20
_CHUNK_RING_BYTES = 32 << 20
# Memory kept back from tensors: for kernels' code, cuBLAS, cached tables, JPEG decoders and partly
# used pages. A small GPU keeps back a sixteenth of its memory instead.
_RESERVED_BYTES = 1 << 30
_CACHE_SLACK_BYTES = 256 << 20  # Lets the cache exceed its limit, since blocks are rounded up.
# CuPy does not name this one. It keeps the partial sums of 16-bit products in float32.
_CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_CUDA_TYPES = {
    FLOAT64: runtime.CUDA_R_64F,
    FLOAT32: runtime.CUDA_R_32F,
    FLOAT16: runtime.CUDA_R_16F,
    BFLOAT16: runtime.CUDA_R_16BF,
}
# cuBLAS reads its two factors through pointers, in the type that it sums in.
_FLOAT_FACTORS = ctypes.c_float(0), ctypes.c_float(1)
_DOUBLE_FACTORS = ctypes.c_double(0), ctypes.c_double(1)


class _Closable(Protocol):
    def close(self) -> None: ...


_Resource = TypeVar("_Resource", bound=_Closable)


class CupyGpu(Gpu):
    page_bytes = PAGE_BYTES

    def __init__(self, index: int) -> None:
        self.name = f"cuda:{index}"
        self._index = index
        self._cuda = Context(index, self.release_idle_memory)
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
        self._stream, up, down = (self._own(Stream(self._cuda)) for _ in range(3))
        self._as_current_stream = cupy.cuda.Stream.from_external(self._stream)
        self._writes = self._own(Sender(self._stream, _SMALL_RING_BYTES))
        self._reads = self._own(Receiver(self._stream, _SMALL_RING_BYTES))
        self._uploads = self._own(Sender(up, _CHUNK_RING_BYTES))
        self._downloads = self._own(Receiver(down, _CHUNK_RING_BYTES))
        self._followed_upload: Event | None = None
        self._cublas = cublas.create()
        self._resources.callback(cublas.destroy, self._cublas)
        cublas.setMathMode(self._cublas, _CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
        self.memory, _ = runtime.memGetInfo()
        reserved = min(_RESERVED_BYTES, self.memory // 16)
        self.capacity = self.memory - reserved
        self._jpeg_decoders = self._own(JpegDecoders(self._cuda, self._index, reserved // 2))
        self._blocks = Blocks(self.capacity)

    def _own(self, resource: _Resource) -> _Resource:
        self._resources.callback(resource.close)
        return resource

    def footprint(self, nbytes: int) -> int:
        return block_size(nbytes)

    def pages(self, tensor: GpuTensor) -> range:
        end = tensor.address + block_size(tensor.nbytes)
        return range(tensor.address // PAGE_BYTES, ceil_div(end, PAGE_BYTES))

    def limit_cache(self, nbytes: int) -> None:
        self._blocks.cache_limit = min(nbytes + _CACHE_SLACK_BYTES, self.capacity)

    def allocate(self, spec: TensorSpec) -> GpuTensor:
        with self._blocks.lock:  # Or another thread could take what was freed for a second try.
            return super().allocate(spec)

    def _allocate(self, spec: TensorSpec) -> GpuTensor:
        with self._cuda:
            return GpuTensor(spec.shape, spec.dtype, self._blocks.take(spec.nbytes))

    def release_idle_memory(self) -> None:
        self.forget_tables()
        with self._cuda:
            self._blocks.release_idle()

    def write(self, tensor: GpuTensor, offset: int, data: memoryview) -> None:
        with self._cuda:
            self._compute()
            self._writes.send(tensor.address + offset, data)

    def read(self, tensor: GpuTensor, offset: int, size: int) -> memoryview:
        return self._read_later(tensor.address + offset, size)()

    def read_later(self, tensor: GpuTensor) -> Callable[[], memoryview]:
        return self._read_later(tensor.address, tensor.nbytes)

    def _read_later(self, address: int, size: int) -> Callable[[], memoryview]:
        with self._cuda:
            self._compute()
            parcels = [
                self._reads.fetch((address + start, min(PIECE_BYTES, size - start)))
                for start in range(0, size, PIECE_BYTES)
            ]

        def collect() -> memoryview:
            with self._cuda:
                # The last one first: once it has come, there is no wait for the others.
                pieces = [self._reads.collect(parcel) for parcel in reversed(parcels)]
            return pieces[0] if len(pieces) == 1 else memoryview(b"".join(reversed(pieces)))

        return collect

    def upload(self, tensor: GpuTensor) -> Callable[[int, memoryview], None]:
        with self._cuda:
            self._uploads.stream.follow(self._stream.record())
        return functools.partial(self._upload_chunk, tensor)

    def _upload_chunk(self, tensor: GpuTensor, offset: int, data: memoryview) -> None:
        with self._cuda:
            self._uploads.send(tensor.address + offset, data)

    def download(self, tensors: Sequence[GpuTensor], chunk_bytes: int) -> Iterator[memoryview]:
        chunks = chunks_of(tensors, min(chunk_bytes, PIECE_BYTES))
        pieces = [(tensor.address + offset, size) for tensor, offset, size in chunks]
        with self._cuda:
            self._downloads.stream.follow(self._compute().record())
            download = Download(self._cuda, self._downloads, pieces, tensors)
        if self.turn is not None:
            self.turn.download = download.first_arrival
        return download

    def fill(self, tensor: GpuTensor, byte: int) -> None:
        with self._cuda:
            runtime.memsetAsync(tensor.address, byte, tensor.nbytes, self._compute().ptr)

    def copy(self, target: GpuTensor, source: GpuTensor) -> None:
        with self._cuda:
            direction, stream = runtime.memcpyDeviceToDevice, self._compute().ptr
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
        with self._cuda:
            function, stream = self._function(kernel), self._compute().ptr
            driver.launchKernel(
                function, *grid, *block, shared, stream, ctypes.addressof(pointers), 0
            )

    def gemm(self, product: Gemm, *, tf32: bool) -> None:
        a, b, c = product.a, product.b, product.c
        compute_type = cublas.CUBLAS_COMPUTE_32F
        zero, one = map(ctypes.addressof, _FLOAT_FACTORS)
        if a.tensor.dtype == FLOAT64:
            compute_type = cublas.CUBLAS_COMPUTE_64F
            zero, one = map(ctypes.addressof, _DOUBLE_FACTORS)
        elif tf32 and a.tensor.dtype == FLOAT32 and self.compute_capability >= 80:
            compute_type = cublas.CUBLAS_COMPUTE_32F_FAST_TF32
        # cuBLAS is column-major, and sees each matrix transposed: so it is asked for c' = b' a'.
        with self._cuda, self._as_current_stream:  # CuPy hands its current stream to cuBLAS.
            self._compute()
            cublas.gemmStridedBatchedEx(
                self._cublas,
                cublas.CUBLAS_OP_T if b.transposed else cublas.CUBLAS_OP_N,
                cublas.CUBLAS_OP_T if a.transposed else cublas.CUBLAS_OP_N,
                product.n,
                product.m,
                product.k,
                one,
                *_operand(b),
                *_operand(a),
                one if product.accumulate else zero,
                *_operand(c),
                product.batch,
                compute_type,
                cublas.CUBLAS_GEMM_DEFAULT,
            )

    @contextlib.contextmanager
    def arrays(self, limit: int) -> Iterator[Arrays]:
        with self._cuda, cupy_arrays(self, self._index, self._as_current_stream, limit) as arrays:
            yield arrays

    def array_steps(
        self,
        function: Callable[..., Iterator[int]],
        inputs: Sequence[GpuTensor | None],
        outputs: Sequence[GpuTensor],
    ) -> Iterator[int]:
        steps = None
        while True:
            # Left between steps: other calls run on this thread meanwhile.
            with self.arrays(sys.maxsize):
                self._compute()
                if steps is None:
                    views = [view(tensor, self._index) for tensor in (*inputs, *outputs)]
                    steps = function(cupy, *views)
                done = next(steps, None)
            if done is None:
                return
            yield done

    def decode_jpeg(self, file: bytes, pixels: GpuTensor) -> bool:
        with self._cuda:
            return self._jpeg_decoders.decode(file, pixels, after=self._compute().record())

    def follow_uploads(self) -> None:
        with self._cuda:
            self._compute()

    def mark(self) -> Event:
        with self._cuda:
            return self._compute().record(timed=True)

    def synchronize(self) -> None:
        with self._cuda:
            runtime.streamSynchronize(self._compute().ptr)

    def close(self) -> None:
        """A broken device refuses every call, and keeps all this until the process ends."""
        with contextlib.suppress(DeviceFaultError), self._cuda:
            runtime.deviceSynchronize()  # Copies may still be using the rings.
            self.release_idle_memory()
            self._resources.close()

    def _compute(self) -> Stream:
        """The compute stream, made to wait for the chunks that were uploaded since its last use."""
        upload = self._uploads.last_sent
        if upload is not None and upload is not self._followed_upload:
            self._stream.follow(upload)
            self._followed_upload = upload
        return self._stream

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


def _argument_bytes(argument: Any) -> bytes:
    if isinstance(argument, GpuTensor):
        return argument.address.to_bytes(8, "little")
    return bytes(8) if argument is None else argument.tobytes()


def _operand(matrices: Matrices) -> tuple[int, int, int, int]:
    tensor = matrices.tensor
    return tensor.address, _CUDA_TYPES[tensor.dtype], matrices.row_stride, matrices.batch_stride
