"""Reuses large blocks of host memory: the system clears a new one no faster than we fill it."""

import collections
import threading
import weakref

import numpy as np

from opwire_kernels.tensors import Array

MIN_CACHED_BYTES = 32 << 20  # malloc reuses smaller blocks itself.


class BlockPool:
    """Blocks in use and cached ones together never exceed the most that was in use at once.

    So a limit on the tensors also bounds the cache.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cached: list[Array] = []  # The oldest first.
        self._spare = 0  # How far use is below its peak.
        # A finalizer can run on a thread that holds the lock, so it only adds to this queue.
        self._returned: collections.deque[tuple[int, Array | None]] = collections.deque()

    def take(self, size: int) -> Array:
        """Bytes that hold garbage. They come back when the last view of them has gone."""
        with self._lock:
            self._collect_returned()
            block = self._reuse(size)
            self._spare = max(0, self._spare - size)
            while sum(cached.size for cached in self._cached) > self._spare:
                del self._cached[0]
        if block is None:
            block = np.empty(size, np.uint8)
        lent = np.frombuffer(block.data, np.uint8)  # Views of a plain view would skip it as base.
        kept = block if size >= MIN_CACHED_BYTES else None
        weakref.finalize(lent, self._returned.append, (size, kept))
        return lent

    def empty(self) -> None:
        with self._lock:
            self._collect_returned()
            self._cached.clear()
            self._spare = 0

    def _collect_returned(self) -> None:
        while self._returned:
            size, block = self._returned.popleft()
            self._spare += size
            if block is not None:
                self._cached.append(block)

    def _reuse(self, size: int) -> Array | None:
        for position, block in enumerate(self._cached):
            if block.size == size:
                return self._cached.pop(position)
        return None
