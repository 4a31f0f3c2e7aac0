"""A GPU that runs nothing, and counts what launch code queues between two checkpoints."""

import math
import types
from dataclasses import dataclass

from opwire_kernels.devices.cuda.gpu import Gpu, GpuRun, GpuTensor
from opwire_kernels.devices.turns import SLICE_SECONDS, WORK_PER_BYTE

_LEAST_BYTES_PER_THREAD = 4  # So that a launch counts even if nothing accounts for it.
_ENDLESS_LAUNCHES = 2000


class CutOffError(Exception):
    """Ends a call that has shown enough."""


@dataclass
class Most:
    """The most of each that came in one stretch between checkpoints."""

    slices: float = 0  # Work, in what a small card does in SLICE_SECONDS.
    launches: int = 0
    thread_work: float = 0  # Accounted work, over the threads that were launched for it.


class CountingGpu(Gpu):
    """Give its `checkpoint` to the operator, and call that once more at the end."""

    name = "cuda:0"
    description = "counting GPU"
    compute_capability = 90
    memory = 80 << 30

    def __init__(self):
        self.most = Most()
        self.written = []  # By fills and copies.
        self.turn = self  # So that it hears of accounted work.
        self._accounted_slices = self._bytes = self._launches = self._threads = 0

    def checkpoint(self):
        moved = self._bytes * WORK_PER_BYTE / GpuRun.SLICE_WORK
        self.most.slices = max(self.most.slices, self._accounted_slices, moved)
        self.most.launches = max(self.most.launches, self._launches)
        self._accounted_slices = self._bytes = self._launches = 0

    def expect(self, pace, seconds):
        slices = seconds / SLICE_SECONDS
        self._accounted_slices += slices
        if self._threads:
            work = slices * GpuRun.SLICE_WORK / pace.cost
            self.most.thread_work = max(self.most.thread_work, work / self._threads)
        self._threads = 0

    def launch(self, kernel, grid, block, arguments, shared):
        assert 0 < grid[0] < 2**31 and 0 < min(grid) <= max(grid[1:]) < 2**16, grid  # noqa: PT018
        threads = math.prod(grid) * math.prod(block)
        self._threads += threads
        self._queue(threads * _LEAST_BYTES_PER_THREAD)

    def fill(self, tensor, byte):
        self.written.append(tensor)
        self._queue(tensor.nbytes)

    def copy(self, target, source):
        self.written.append(target)
        self._queue(2 * target.nbytes)

    def gemm(self, product, *, tf32):
        """cuBLAS may give each result to one thread."""
        m, n, k = product.m, product.n, product.k
        self.most.thread_work = max(self.most.thread_work, k)
        self._queue(product.batch * (m * k + k * n + m * n) * product.a.tensor.dtype.itemsize)

    def _queue(self, nbytes):
        self._launches += 1
        self._bytes += nbytes
        if self._launches == _ENDLESS_LAUNCHES:
            self.checkpoint()
            raise CutOffError

    def _allocate(self, spec):
        return GpuTensor(spec.shape, spec.dtype, types.SimpleNamespace(ptr=0))

    def write(self, tensor, offset, data):
        pass

    def read(self, tensor, offset, size):
        return memoryview(bytes(size))

    def release_idle_memory(self):
        pass

    def close(self):
        pass
