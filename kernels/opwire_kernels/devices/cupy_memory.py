"""Device memory, cached in one CuPy pool for each size of block.

A single pool cuts small tensors out of large idle blocks, and cannot free a block while any piece
of it lives. Here every block of a pool has one size, so none is ever cut, and whatever is idle can
go back to the driver.
"""

import functools
import threading
from typing import Any

import opwire_kernels.devices.cuda_install  # noqa: F401 - readies CuPy's import
from opwire_kernels.tensors import round_up

# isort: split
from cupy.cuda import memory, runtime

# The driver rounds a block of over half a page up to whole pages, and packs smaller ones together.
PAGE_BYTES = 2 << 20

_SMALLEST_BLOCK = 512
_SIZES_PER_DOUBLING = 32  # Among large blocks, so that tensors of nearly one size share them.


@functools.lru_cache(maxsize=1024)
def block_size(nbytes: int) -> int:
    power_of_two = max(1 << (nbytes - 1).bit_length(), _SMALLEST_BLOCK)
    if power_of_two <= PAGE_BYTES:
        return power_of_two
    return round_up(nbytes, max(PAGE_BYTES, power_of_two // 2 // _SIZES_PER_DOUBLING))


class Blocks:
    """Call it inside the `Context`, and with `lock` held."""

    def __init__(self, cache_limit: float) -> None:
        self.lock = threading.RLock()
        self.cache_limit = cache_limit  # For blocks in use and idle ones together.
        self._pools: dict[int, Any] = {}
        self._sizes: dict[int, int] = {}  # Of all that we have from the driver, by address.
        self._held = 0
        self._dropped: list[int] = []
        # The pools only note what they let go of. Queued work may still use it.
        dropped = self._dropped
        self._driver = memory.PythonFunctionAllocator(
            self._take_from_driver, lambda address, device: dropped.append(address)
        )

    def take(self, nbytes: int) -> Any:
        """A pointer whose block goes back to its pool with the last reference."""
        size = block_size(nbytes)
        if size not in self._pools:
            self._pools[size] = memory.MemoryPool(self._driver.malloc)
        return self._pools[size].malloc(size)

    def release_idle(self) -> None:
        for pool in self._pools.values():
            pool.free_all_blocks()
        if self._dropped:
            runtime.deviceSynchronize()
        while self._dropped:
            address = self._dropped.pop()
            self._held -= self._sizes.pop(address)
            runtime.free(address)

    def _take_from_driver(self, size: int, device: int) -> int:
        if self._held + size > self.cache_limit:
            self.release_idle()
        address: int = runtime.malloc(size)
        self._sizes[address] = size
        self._held += size
        return address
