"""Device memory, cached in one CuPy pool for each size of block.

A single pool cuts small tensors out of large idle blocks, and cannot free a block while any piece
of it lives. Here every block of a pool has one size, so none is ever cut, and whatever is idle can
go back to the driver.
"""

import functools
import threading
from typing import Any

import opwire_kernels.devices.cuda.installation  # noqa: F401 - readies CuPy's import
from opwire_kernels.tensors import round_up

# isort: split
from cupy.cuda import memory, runtime

# The driver rounds a block of over half a page up to whole pages, and packs smaller ones together.
PAGE_BYTES = 2 << 20

_SMALLEST_BLOCK = 512
# Large blocks come in few sizes, so that the cache can hold some of each when shapes vary.
_SIZES_PER_DOUBLING = 4
_MOST_ROUNDING = 512 << 20
# A full cache shrinks to this share of its limit. Freeing stalls the GPU, so it is done in bulk.
_FULL_CACHE_KEEPS = 3 / 4


@functools.lru_cache(maxsize=1024)
def block_size(nbytes: int) -> int:
    power_of_two = max(1 << (nbytes - 1).bit_length(), _SMALLEST_BLOCK)
    if power_of_two <= PAGE_BYTES:
        return power_of_two
    step = power_of_two // 2 // _SIZES_PER_DOUBLING
    return round_up(nbytes, min(max(step, PAGE_BYTES), _MOST_ROUNDING))


class Blocks:
    """Allocates and caches blocks of device memory. Any thread may use it, inside `Context`."""

    def __init__(self, cache_limit: float) -> None:
        self.lock = threading.RLock()
        self.cache_limit = cache_limit  # For blocks in use and idle ones together.
        self._pools: dict[int, Any] = {}  # By size of block, the least recently used first.
        self._sizes: dict[int, int] = {}  # Of all that we have from the driver, by address.
        self._held = 0
        self._dropped: list[int] = []
        # A block that a pool drops is only listed here, since queued work may still be using it.
        dropped = self._dropped
        self._driver = memory.PythonFunctionAllocator(
            self._take_from_driver, lambda address, device: dropped.append(address)
        )

    def take(self, nbytes: int) -> Any:
        """A pointer whose block goes back to its pool with the last reference."""
        size = block_size(nbytes)
        with self.lock:
            pool = self._pools.pop(size, None) or memory.MemoryPool(self._driver.malloc)
            self._pools[size] = pool
            return pool.malloc(size)

    def release_idle(self, down_to: float = 0) -> None:
        """Frees idle blocks, the sizes unused for longest first, until `down_to` bytes are held."""
        with self.lock:
            for pool in self._pools.values():
                if self._held - sum(self._sizes[address] for address in self._dropped) <= down_to:
                    break
                pool.free_all_blocks()
            if self._dropped:
                runtime.deviceSynchronize()
            while self._dropped:
                address = self._dropped.pop()
                self._held -= self._sizes.pop(address)
                runtime.free(address)

    def _take_from_driver(self, size: int, device: int) -> int:
        if self._held + size > self.cache_limit:
            self.release_idle(down_to=self.cache_limit * _FULL_CACHE_KEEPS - size)
        address: int = runtime.malloc(size)
        self._sizes[address] = size
        self._held += size
        return address
