"""The CPU as a device: NumPy arrays, and a pool of threads for kernels that release the GIL."""

import collections
import contextlib
import ctypes
import mmap
import platform
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from opwire_kernels.algorithms import Target
from opwire_kernels.devices import host
from opwire_kernels.devices.base import Device, bytes_of
from opwire_kernels.devices.resting import rest_if_due
from opwire_kernels.devices.turns import SLICE_SECONDS, Pace
from opwire_kernels.errors import OutOfMemoryError
from opwire_kernels.tensors import Array, TensorSpec, ceil_div

# (worker, start, stop): does items start..stop-1. Workers count from 0 to threads - 1, and no two
# tasks with one worker number run at once, so it can index per-thread workspace.
Task: TypeAlias = Callable[[int, int, int], object]
# A generator that yields wherever its work can pause.
Steps: TypeAlias = Iterator[None]

SMALL_BYTES = 1 << 20  # Up to this size, one thread fills or copies sooner than several.

_CACHE_LINE = 64
_MIN_ALIGNED_BYTES = 64 << 10  # For smaller tensors, aligning costs more than it gains.
_MIN_PREPARED_BYTES = 16 << 20
_MIN_THREADED_WORK = 1 << 17  # Below this, waking a thread costs more than it saves.
_MAX_PIECE_WORK = 1 << 23
_HUGE_PAGE_BYTES = 2 << 20
_PIECES_PER_THREAD = 2
# The time to aim for in one call of a task (a piece). Denormals can make one 100 times as slow.
_PIECE_SECONDS = 0.0005
_MOST_GROWTH = 8  # From one piece to the next.
# Steps that average less are mostly Python, and many in a row keep the GIL from other threads.
_TINY_SECONDS, _MANY_STEPS = 0.0001, 32
_REMEMBERED_LOOPS = 32  # Loops of one plan whose piece length is remembered.
_NO_LIMIT = contextlib.nullcontext()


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
        run = CpuRun(target, self._pool, self._blas, checkpoint, pace or Pace())
        return contextlib.nullcontext(run)

    def release_idle_memory(self) -> None:
        host.return_freed_memory()

    def close(self) -> None:
        self._pool.shutdown()


class CpuRun:
    checks = ()  # CPU kernels raise at once, so nothing is left to check later.

    def __init__(
        self,
        target: Target,
        pool: ThreadPoolExecutor,
        blas: ThreadpoolController,
        checkpoint: Callable[[], None],
        pace: Pace,
    ) -> None:
        self.target = target
        self._pool = pool
        self._blas = blas
        self._checkpoint = checkpoint
        self._piece_lengths = pace.piece_lengths
        self._slice_end = time.monotonic() + SLICE_SECONDS

    def prepare(self, tensors: Sequence[Array]) -> None:
        """Writes a byte of each page, in order and with pauses.

        The system supplies a page at its first use, which can take milliseconds in a virtual
        machine. One short step of a kernel, such as writing a column, could wait for them all.
        """
        if sum(tensor.nbytes for tensor in tensors) >= _MIN_PREPARED_BYTES:
            for tensor in tensors:
                if tensor.nbytes > SMALL_BYTES:
                    self._zero_bytes(tensor, mmap.PAGESIZE)

    def zero(self, tensor: Array) -> None:
        """The tensor is dense."""
        if tensor.nbytes <= SMALL_BYTES:
            tensor.fill(0)
        else:
            self._zero_bytes(tensor, 1)

    def parallel(
        self, task: Task, items: int, work: int, *, workers: int | None = None, blas: bool = False
    ) -> None:
        """Runs `items`, which cost `work` in all, on at most `workers` threads (default: all).

        Items run in pieces whose length adapts to the measured time, and other calls may run in
        between. So items should be short and cost about the same, and results must not depend on
        where a piece ends. `blas` stops NumPy's matrix products from starting threads of their own.
        """
        loop = getattr(task, "__code__", None), items, work
        length = self._piece_lengths.get(loop, 1)
        # A loop that has proved to take under half a piece is not worth waking a thread for.
        workers = self._count_workers(items, work, 1 if length >= 2 * items else workers)
        spread = workers * _PIECES_PER_THREAD if workers > 1 else 1
        longest = ceil_div(items, max(spread, ceil_div(work, _MAX_PIECE_WORK)))
        pieces = _Pieces(task, items, length, longest)
        self._finish(pieces, workers, blas=blas)
        if loop in self._piece_lengths or len(self._piece_lengths) < _REMEMBERED_LOOPS:
            self._piece_lengths[loop] = pieces.length

    def stepwise(
        self,
        task: Callable[[int, int], Steps],
        items: int,
        work: int,
        *,
        workers: int | None = None,
        blas: bool = False,
    ) -> None:
        """Like `parallel`, for items that may be long: `task(worker, item)` takes short steps.

        An item keeps its worker number through pauses, though perhaps not its thread.
        """
        workers = self._count_workers(items, work, workers)
        self._finish(_Lanes(task, items, workers), workers, blas=blas)

    def pause_if_due(self) -> None:
        """Lets other calls run if this one's time slice is over. A task must not call it."""
        if time.monotonic() > self._slice_end:
            self._checkpoint()
            self._slice_end = time.monotonic() + SLICE_SECONDS

    def _zero_bytes(self, tensor: Array, step: int) -> None:
        chosen = tensor.reshape(-1).view(np.uint8)[::step]
        # One page can take 30 ms although the last took none, so a piece gets no more than one.
        work = tensor.nbytes * _MAX_PIECE_WORK // _HUGE_PAGE_BYTES
        self.parallel(lambda _, start, stop: chosen[start:stop].fill(0), chosen.size, work)

    def _count_workers(self, items: int, work: int, most: int | None) -> int:
        return min(most or self.target.threads, items) if work >= _MIN_THREADED_WORK else 1

    def _finish(self, pieces: "_Pieces | _Lanes", workers: int, *, blas: bool) -> None:
        while not pieces.done:
            self.pause_if_due()
            with self._blas.limit(limits=1) if blas else _NO_LIMIT:
                self._on_workers(pieces, workers)

    def _on_workers(self, pieces: "_Pieces | _Lanes", workers: int) -> None:
        if workers == 1:
            pieces.run_until(self._slice_end, 0)
            return
        others = [
            self._pool.submit(pieces.run_until, self._slice_end, worker)
            for worker in range(1, workers)
        ]
        try:
            pieces.run_until(self._slice_end, 0)
        finally:
            started = [other for other in others if not other.cancel()]
            if started:
                wait(started)
        for other in started:
            other.result()


class _Pieces:
    """Deals out the items of one loop, in pieces that take about _PIECE_SECONDS."""

    def __init__(self, task: Task, items: int, length: int, longest: int) -> None:
        self._next_item = 0
        self.length = length
        self._task, self._items, self._longest = task, items, longest
        self._lock = threading.Lock()

    @property
    def done(self) -> bool:
        return self._next_item == self._items

    def run_until(self, end: float, worker: int) -> None:
        # The thread's own time, so that a wait for a core or for the GIL does not shorten pieces.
        before = time.thread_time()
        while True:
            with self._lock:
                start = self._next_item
                stop = self._next_item = min(start + min(self.length, self._longest), self._items)
            if start == stop:
                return
            self._task(worker, start, stop)
            after = time.thread_time()
            self._learn(stop - start, after - before)
            before = after
            if time.monotonic() > end:
                return

    def _learn(self, items: int, seconds: float) -> None:
        fitting = int(items * _PIECE_SECONDS / max(seconds, _PIECE_SECONDS / _MOST_GROWTH))
        # A quick piece never shortens the next: it may be the few items at the loop's end.
        self.length = max(fitting, 1 if seconds > _PIECE_SECONDS else self.length)


class _Lanes:
    """The work of `stepwise`: a generator for each worker, which can pause in mid-item."""

    def __init__(self, task: Callable[[int, int], Steps], items: int, workers: int) -> None:
        untaken = iter(range(items))
        self._paused = collections.deque(
            self._lane(task, worker, untaken) for worker in range(workers)
        )

    @staticmethod
    def _lane(task: Callable[[int, int], Steps], worker: int, untaken: Iterator[int]) -> Steps:
        for item in untaken:
            yield from task(worker, item)

    @property
    def done(self) -> bool:
        return not self._paused

    def run_until(self, end: float, thread: int) -> None:
        steps, start = 0, time.thread_time()
        with np.errstate(all="ignore"):  # Overflow and NaN are legal data.
            while True:
                try:
                    lane = self._paused.popleft()
                except IndexError:
                    return
                for _ in lane:
                    if time.monotonic() > end:
                        self._paused.append(lane)
                        return
                    steps += 1
                    if steps > _MANY_STEPS and time.thread_time() - start < steps * _TINY_SECONDS:
                        rest_if_due()
