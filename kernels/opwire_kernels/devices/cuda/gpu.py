"""The small interface between launch code and a GPU, which CuPy and an emulator implement."""

from __future__ import annotations

import contextlib
import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from cachetools import LRUCache
from numpy.typing import DTypeLike

from opwire_kernels.algorithms import Target
from opwire_kernels.devices.base import Check, Device, bytes_of
from opwire_kernels.devices.cuda import nvimgcodec
from opwire_kernels.devices.cuda.kernel import Kernel, by_value
from opwire_kernels.devices.turns import SLICE_SECONDS, Pace
from opwire_kernels.tensors import Array, DType, Shape, TensorSpec, bits_dtype, ceil_div

Dimensions: TypeAlias = tuple[int, int, int]

BLOCK = 256  # Threads in a block of `launch_over`; common.cuh has the same number.
VECTOR_BYTES = 16
MAX_CACHED_BYTES = 1 << 20  # In the tables of one key of `GpuRun.cached`.

_CACHE_BYTES = 32 << 20
_CACHE_ENTRIES = 256
_PIECE_BYTES = 512 << 20  # The most for one fill or copy: 2 to 4 ms on a small GPU.
_LAUNCHES_PER_SLICE = 4  # A turn can end only between launches, so each is a part of a slice.
_MOST_LAUNCHES_PER_SLICE_WORK = 1024  # Smaller launches would cost more than their work.
_MOST_LAUNCHES_PER_CHECKPOINT = 64  # However little they do, each takes the host some microseconds.
_LAUNCHES_PER_STEP = 8  # About.


class Allocation(Protocol):
    """Device memory, 256-byte aligned, that is released with this object."""

    @property
    def ptr(self) -> int: ...


@dataclass(frozen=True)
class GpuTensor(TensorSpec):
    allocation: Allocation
    offset: int = 0  # bytes

    @property
    def address(self) -> int:
        return self.allocation.ptr + self.offset

    def at(self, element: int) -> GpuTensor:
        """The flat tensor that starts at an element and ends where this one does."""
        if not 0 <= element <= self.size:
            raise IndexError(f"element {element} of {self.size}")
        offset = self.offset + element * self.dtype.itemsize
        return GpuTensor((self.size - element,), self.dtype, self.allocation, offset)

    def first(self, elements: int) -> GpuTensor:
        if not 0 <= elements <= self.size:
            raise IndexError(f"{elements} elements of {self.size}")
        return GpuTensor((elements,), self.dtype, self.allocation, self.offset)

    def view(self, dtype: DTypeLike) -> GpuTensor:
        """The same bytes as a flat tensor of another type."""
        dtype = np.dtype(dtype)
        return GpuTensor((self.nbytes // dtype.itemsize,), dtype, self.allocation, self.offset)

    def bits(self) -> GpuTensor:
        return self.view(bits_dtype(self.dtype))


@dataclass(frozen=True)
class Matrices:
    """Row-major matrices that start at a tensor's first element. Strides count elements."""

    tensor: GpuTensor
    row_stride: int
    batch_stride: int = 0
    transposed: bool = False  # The operand is the transpose of what is stored.


@dataclass(frozen=True)
class Gemm:
    """c[m, n] = a[m, k] @ b[k, n], for each of `batch`, with sums in float32, or float64.

    `a` and `b` share a dtype: float32, float16 or bfloat16. `c` has theirs, or is float32.
    Otherwise all three are float64.
    """

    a: Matrices
    b: Matrices
    c: Matrices
    m: int
    n: int
    k: int
    batch: int = 1
    accumulate: bool = False  # Add to `c`.


class Gpu(Device[GpuTensor]):
    """Launches, fills, copies and products queue in order, and return before they are done."""

    kind = "cuda"

    @functools.cached_property
    def tables(self) -> LRUCache[Hashable, tuple[GpuTensor, ...]]:
        """What `GpuRun.cached` keeps."""
        least = _CACHE_BYTES // _CACHE_ENTRIES
        return LRUCache(_CACHE_BYTES, lambda tables: max(least, sum(t.nbytes for t in tables)))

    def forget_tables(self) -> None:
        """Any thread may call it: the cache is replaced, not changed."""
        vars(self).pop("tables", None)

    def follow_uploads(self) -> None:
        """Makes work that other code queues next wait for the chunks that are under way."""
        return

    @abstractmethod
    def launch(
        self,
        kernel: Kernel,
        grid: Dimensions,
        block: Dimensions,
        arguments: Sequence[Any],
        shared: int,
    ) -> None:
        """Arguments are GpuTensors, None for a null pointer, and NumPy scalars or records."""

    @abstractmethod
    def fill(self, tensor: GpuTensor, byte: int) -> None: ...

    @abstractmethod
    def copy(self, target: GpuTensor, source: GpuTensor) -> None: ...

    @abstractmethod
    def gemm(self, product: Gemm, *, tf32: bool) -> None: ...

    def array_steps(
        self,
        function: Callable[..., Iterator[int]],
        inputs: Sequence[GpuTensor | None],
        outputs: Sequence[GpuTensor],
    ) -> Iterator[int]:
        """The steps of `function(xp, *inputs, *outputs)`. Any thread may take the next one.

        A GPU with no array library of its own gives it NumPy, and copies of the tensors.
        """
        arrays = [None if tensor is None else self.to_host(tensor) for tensor in inputs]
        results = [np.empty(tensor.shape, tensor.dtype) for tensor in outputs]
        yield from function(np, *arrays, *results)
        for tensor, result in zip(outputs, results, strict=True):
            self.write(tensor, 0, bytes_of(result))

    def decode_jpeg(self, file: bytes, pixels: GpuTensor) -> bool:
        """Writes a file's stored RGB pixels, after the queued work, and waits for that.

        False if nvImageCodec does not take the file. Any thread may call it. A GPU with no driver
        has the library's CPU back end, and a copy.
        """
        array = np.empty(pixels.shape, pixels.dtype)
        taken = self._jpeg_decoder.decode(file, (pixels.shape[0], pixels.shape[1]), array)
        if taken:
            self.write(pixels, 0, bytes_of(array))
        return taken

    @functools.cached_property
    def _jpeg_decoder(self) -> nvimgcodec.JpegDecoder:
        return nvimgcodec.JpegDecoder(None)

    def running(
        self, target: Target, checkpoint: Callable[[], None], pace: Pace | None = None
    ) -> GpuRun:
        return GpuRun(self, target, checkpoint, pace or Pace())


class GpuRun:
    # The work that a small card usually does in SLICE_SECONDS. A plan's `Pace` scales it.
    SLICE_WORK = 1 << 35

    def __init__(
        self, gpu: Gpu, target: Target, checkpoint: Callable[[], None], pace: Pace
    ) -> None:
        self.target = target
        self.checks: list[Check] = []
        self._gpu = gpu
        self._checkpoint = checkpoint
        self._pace = pace
        self._accounted = False
        self._load_since_checkpoint = 0.0  # The work of a full launch is 1.
        self._launches_since_checkpoint = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._accounted:  # The operator never called `account`, so count all its work here.
            self._expect(self._pace.work)

    def launch(
        self,
        kernel: Kernel,
        grid: int | Shape,
        block: int | Shape,
        *arguments: Any,
        shared: int = 0,
    ) -> None:
        values = [by_value(argument) for argument in arguments]
        self._gpu.launch(kernel, _dimensions(grid), _dimensions(block), values, shared)
        self._launches_since_checkpoint += 1

    def launch_over(self, kernel: Kernel, threads: int, *arguments: Any) -> None:
        """Launches at least `threads` threads, in a one-dimensional grid of BLOCK-sized blocks."""
        self.launch(kernel, ceil_div(threads, BLOCK), BLOCK, *arguments)

    def launch_in_slices(
        self,
        kernel: Kernel,
        blocks: int,
        threads: int,
        block_work: int,
        *arguments: Any,
        shared: int = 0,
    ) -> None:
        """Splits a grid into short launches. Each gets its first block's number as argument 0."""
        first = 0
        while first < blocks:
            count = min(max(1, self._launch_work // block_work), blocks - first)
            self.launch(kernel, count, threads, first, *arguments, shared=shared)
            self.account(count * block_work)
            first += count

    def cached(
        self, key: Hashable, specs: Sequence[TensorSpec], make: Callable[..., None]
    ) -> tuple[GpuTensor, ...]:
        """Small tables that depend on `key` alone. `make(*tables)` queues what fills them.

        They belong to the device and are not charged to the call, so MAX_CACHED_BYTES is the limit.
        """
        tables = self._gpu.tables.get(key)
        if tables is None:
            tables = tuple(map(self._gpu.allocate, specs))
            make(*tables)
            self._gpu.tables[key] = tables  # Only now: `make` may be paused, or abandoned.
        return tables

    def write(self, tensor: GpuTensor, data: bytes) -> None:
        """Queues a copy from the host, for a table of `cached`. Large data would have to wait."""
        self._gpu.write(tensor, 0, memoryview(data))

    def fill(self, tensor: GpuTensor, byte: int) -> None:
        if tensor.size:
            for (piece,) in self._pieces(tensor):
                self._gpu.fill(piece, byte)

    def prepare(self, tensors: Sequence[GpuTensor]) -> None:
        """A GPU's memory is there from its allocation on."""

    def zero(self, tensor: GpuTensor) -> None:
        self.fill(tensor, 0)

    def copy(self, target: GpuTensor, source: GpuTensor) -> None:
        if target.nbytes != source.nbytes:
            raise ValueError(f"cannot copy {source.nbytes} bytes into {target.nbytes}")
        for pieces in self._pieces(target, source):
            self._gpu.copy(*pieces)

    def gemm(self, product: Gemm) -> None:
        sizes = (product.m, product.n, product.k, product.batch)
        strides = (matrices.row_stride for matrices in (product.a, product.b, product.c))
        if max(*sizes, *strides) >= 2**31:
            raise ValueError("cuBLAS takes sizes and row strides of 32 bits")
        self._gpu.gemm(product, tf32=self.target.tf32)
        self._launches_since_checkpoint += 1
        m, n, k, batch = sizes
        moved = batch * (m * k + k * n + m * n) * product.a.tensor.dtype.itemsize
        if math.prod(sizes) * self._pace.cost >= moved * self._pace.of_moving.cost:
            self.account(math.prod(sizes))
        else:  # A thin product is bound by its bytes, not by its multiply-adds.
            with self.moving():
                self.account(moved)

    def check_later(self, report: GpuTensor, judge: Callable[[Array], None]) -> None:
        """Reports bad data: `judge` is later given `report` as an array, and may raise."""
        read, dtype = self._gpu.read_later(report), report.dtype
        self.checks.append(lambda: judge(np.frombuffer(read(), dtype)))

    def account(self, work: int) -> None:
        """Notes work just queued. After enough of it, others may get their turn."""
        self._accounted = True
        self._expect(work)
        self._load_since_checkpoint += work / self._launch_work
        if (
            self._load_since_checkpoint >= 0.5
            or self._launches_since_checkpoint >= _MOST_LAUNCHES_PER_CHECKPOINT
        ):
            self._load_since_checkpoint = self._launches_since_checkpoint = 0
            self._checkpoint()

    def account_step(self, work: int) -> None:
        """For a step of `Gpu.array_steps`, whose launches this class does not see."""
        self._launches_since_checkpoint += _LAUNCHES_PER_STEP
        self.account(work)

    @contextlib.contextmanager
    def moving(self) -> Iterator[None]:
        """Inside it, work is counted in bytes moved, and timed apart from arithmetic."""
        pace, self._pace = self._pace, self._pace.of_moving
        try:
            yield
        finally:
            self._pace = pace

    def _pieces(self, *tensors: GpuTensor) -> Iterator[tuple[GpuTensor, ...]]:
        """Cuts equally large tensors into matching pieces, so that other calls can run between."""
        total = tensors[0].nbytes
        if total <= _PIECE_BYTES:
            yield tensors
            return
        for start in range(0, total, _PIECE_BYTES):
            size = min(_PIECE_BYTES, total - start)
            yield tuple(tensor.view(np.uint8).at(start).first(size) for tensor in tensors)
            with self.moving():
                self.account(len(tensors) * size)

    @property
    def _launch_work(self) -> int:
        launches = min(self._pace.cost * _LAUNCHES_PER_SLICE, _MOST_LAUNCHES_PER_SLICE_WORK)
        return max(1, int(self.SLICE_WORK / launches))

    def _expect(self, work: int) -> None:
        if turn := self._gpu.turn:
            turn.expect(self._pace, work * self._pace.cost / self.SLICE_WORK * SLICE_SECONDS)


def vector_width(dtype: DType, *lengths: int) -> int:
    """Elements in a 16-byte access if that divides every length, or else 1."""
    width = VECTOR_BYTES // dtype.itemsize
    return width if all(length % width == 0 for length in lengths) else 1


def _dimensions(size: int | Shape) -> Dimensions:
    x, y, z, *_ = (size, 1, 1) if isinstance(size, int) else (*size, 1, 1)
    return x, y, z
