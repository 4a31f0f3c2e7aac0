"""The card's memory, which it hands out in pages, as the driver does."""

import bisect
import collections
import functools
import mmap

import numpy as np

from tests.sass import SassError

PAGE = 2 << 20
GARBAGE = 0xA5
_ALIGNMENT = 512
_MAP_NORESERVE = 0x4000
_MOST_GARBAGE = 64 << 20  # The rest of a larger block stays untouched, and so costs nothing.


class Block:
    def __init__(self, start, size):
        self.start, self.size = start, size
        self.pages = range(start // PAGE, -(-(start + size) // PAGE))

    @functools.cached_property
    def bytes(self):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
        data = np.frombuffer(mmap.mmap(-1, self.size, flags), np.uint8)
        data[: self.size * (self.size <= _MOST_GARBAGE)] = GARBAGE
        return data


class Memory:
    """Blocks of up to half a page share one, which is free only when all of them are.

    No address is used twice, so work that comes after a `free` always fails.
    """

    def __init__(self, size):
        self.size = size
        self.used = 0
        self._blocks = []  # By address.
        self._users = collections.Counter()  # Blocks in each range of pages.
        self._next_page = 1 << 20
        self._last_small = None

    def allocate(self, size):
        """The address, or None if there is no room."""
        block = self._beside_the_last(size) or Block(self._next_page * PAGE, size)
        if not self._users[block.pages]:
            if self.used + len(block.pages) * PAGE > self.size:
                return None
            self.used += len(block.pages) * PAGE
            self._next_page = block.pages.stop + 1
        self._users[block.pages] += 1
        self._last_small = block if size <= PAGE // 2 else self._last_small
        bisect.insort(self._blocks, block, key=_start)
        return block.start

    def free(self, address):
        block = self._blocks.pop(bisect.bisect(self._blocks, address, key=_start) - 1)
        assert block.start == address, "this is not the start of an allocation"
        self._users[block.pages] -= 1
        if not self._users[block.pages]:
            del self._users[block.pages]
            self.used -= len(block.pages) * PAGE

    def find(self, address):
        """The start and the bytes of the block that holds an address, or None."""
        position = bisect.bisect(self._blocks, address, key=_start)
        block = self._blocks[position - 1] if position else None
        return (block.start, block.bytes) if block and address < block.start + block.size else None

    def view(self, address, size):
        start, data = self.find(address) or (address, ())
        if address + size > start + len(data):
            raise SassError(f"out of bounds: {size} bytes at {address:#x}")
        return data[address - start :][:size]

    def _beside_the_last(self, size):
        last = self._last_small
        if size > PAGE // 2 or last is None or not self._users[last.pages]:
            return None
        block = Block(-(-(last.start + last.size) // _ALIGNMENT) * _ALIGNMENT, size)
        return block if block.pages == last.pages else None


def _start(block):
    return block.start
