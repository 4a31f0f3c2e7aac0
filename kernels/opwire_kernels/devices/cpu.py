"""The CPU as a device: NumPy arrays, and a pool of threads for kernels that release the GIL."""

import contextlib
import ctypes
import operator
import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from opwire_kernels.algorithms import Target
from opwire_kernels.devices import host
from opwire_kernels.devices.base import Device, bytes_of
from opwire_kernels.devices.turns import SLICE_SECONDS, Pace
from opwire_kernels.errors import OutOfMemoryError
from opwire_kernels.tensors import Array, TensorSpec, ceil_div

# (worker, start, stop): does items start..stop-1. Workers count from 0 to threads - 1, and no two
# tasks with one worker number run at once, so it can index per-thread workspace.
Task: TypeAlias = Callable[[int, int, int], object]

_CACHE_LINE = 64
_MIN_ALIGNED_BYTES = 64 << 10  # Smaller tensors gain less from a whole line than aligning costs.
_MIN_THREADED_WORK = 1 << 17  # Below this, waking a thread costs more than it saves.
_MAX_PIECE_WORK = 1 << 23
_PIECES_PER_THREAD = 2


class CpuDevice(Device[Array]):
    kind = name = "cpu"

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or host.usable_cores()
        self.memory = host.usable_memory()
        self.description = f"{platform.machine()} CPU, {self.threads} threads"
        # The calling thread is worker 0.
        self._pool = ThreadPoolExecutor(max(1, self.threads - 1), "opwire-cpu")
        self._blas = ThreadpoolController().select(user_api="blas")

    def _allocate(self, spec: TensorSpec) -> Array:
        try:
            if spec.nbytes < _MIN_ALIGNED_BYTES:
                return np.ndarray(spec.shape, spec.dtype, np.empty(spec.nbytes, np.uint8))
            block = np.empty(spec.nbytes + _CACHE_LINE, np.uint8)
        except MemoryError as error:
            raise OutOfMemoryError(f"the host could not allocate {spec.nbytes} bytes") from error
        start = -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % _CACHE_LINE
        return np.ndarray(spec.shape, spec.dtype, block, start)

    def write(self, tensor: Array, offset: int, data: memoryview) -> None:
        # NumPy releases the GIL while it copies; a memoryview does not.
        np.asarray(bytes_of(tensor))[offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    def read(self, tensor: Array, offset: int, size: int) -> memoryview:
        return bytes_of(tensor)[offset : offset + size]

    def running(
        self, target: Target, checkpoint: Callable[[], None], pace: Pace | None = None
    ) -> contextlib.nullcontext["CpuRun"]:
        return contextlib.nullcontext(CpuRun(target, self._pool, self._blas, checkpoint))

    def release_idle_memory(self) -> None:
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
            trim(0)

    def close(self) -> None:
        self._pool.shutdown()


class CpuRun:
    checks = ()  # Its kernels raise at once.

    def __init__(
        self,
        target: Target,
        pool: ThreadPoolExecutor,
        blas: ThreadpoolController,
        checkpoint: Callable[[], None],
    ) -> None:
        self.target = target
        self._pool = pool
        self._blas = blas
        self._checkpoint = checkpoint
        self._slice_end = time.monotonic() + SLICE_SECONDS

    def zero(self, tensor: Array) -> None:
        tensor.fill(0)

    def parallel(
        self, task: Task, items: int, work: int, *, workers: int | None = None, blas: bool = False
    ) -> None:
        """Spreads `items`, which cost `work` in all, over the threads or the first `workers`.

        The device is offered to other calls between pieces, so one item should be short. With
        `blas`, NumPy's matrix products stay on the thread that calls them.
        """
        if work < _MIN_THREADED_WORK and not blas:
            task(0, 0, items)
            self._pause_if_due()
            return
        workers = min(workers or self.target.threads, items) if work >= _MIN_THREADED_WORK else 1
        spread = workers * _PIECES_PER_THREAD if workers > 1 else 1
        step = max(1, ceil_div(items, max(spread, ceil_div(work, _MAX_PIECE_WORK))))
        starts = iter(range(0, items, step))

        def take_pieces(worker: int) -> None:
            for start in starts:
                task(worker, start, min(start + step, items))
                if time.monotonic() > self._slice_end:
                    return

        while operator.length_hint(starts):
            self._pause_if_due()
            with self._blas.limit(limits=1) if blas else contextlib.nullcontext():
                self._on_workers(take_pieces, workers)

    def _pause_if_due(self) -> None:
        if time.monotonic() > self._slice_end:
            self._checkpoint()
            self._slice_end = time.monotonic() + SLICE_SECONDS

    def _on_workers(self, function: Callable[[int], None], workers: int) -> None:
        others = [self._pool.submit(function, worker) for worker in range(1, workers)]
        try:
            function(0)
        finally:
            started = [other for other in others if not other.cancel()]
            if started:
                wait(started)
        for other in started:
            other.result()
