"""Threads that run in step, and their registers."""

import functools

import numpy as np

WARP = 32

_UNSET_REGISTER = np.array([0xA5A5A5A5], np.uint32)
_UNSET_PREDICATE = np.array([False])


class Threads(dict):
    """Register or predicate name -> an array with an element for each thread.

    A value that all the threads share may be an array of one element, which NumPy broadcasts.
    Arrays are replaced and never changed, so registers may share one. Uniform registers are kept
    for each thread, like the others.

    `numbers` counts threads through the blocks that run together, each rounded up to whole warps.
    """

    def __init__(self, machine, numbers):
        self.machine = machine
        self.numbers = numbers
        self.count = len(numbers)

    def __missing__(self, name):
        return _UNSET_PREDICATE if name.startswith(("P", "UP")) else _UNSET_REGISTER

    @functools.cached_property
    def warps(self):
        return self.numbers // WARP

    @functools.cached_property
    def lanes(self):
        return self.numbers & WARP - 1

    @functools.cached_property
    def blocks(self):
        return self.numbers // self.machine.block_stride

    @functools.cached_property
    def warp_count(self):
        return 1 + int(np.count_nonzero(self.warps[1:] != self.warps[:-1]))

    def each(self, value):
        """`value` with an element for each thread."""
        return value if len(value) == self.count else value.repeat(self.count)

    def at(self, positions):
        """Some of the threads. What they write arrives here when they `rejoin`."""
        return self if len(positions) == self.count else _Subset(self, positions)

    def where(self, flags):
        """As `at`, for the threads whose flag is set. None if there are none."""
        count = np.count_nonzero(flags)
        if count == len(flags):
            return self
        return _Subset(self, flags.nonzero()[0]) if count else None

    def rejoin(self, parent):
        """Hands what was written to the threads that these were taken from."""
        if self is not parent:
            self._write_back()


class _Subset(Threads):
    """Copies a register when it is first read, so a short branch pays only for those it uses."""

    def __init__(self, parent, positions):
        super().__init__(parent.machine, parent.numbers[positions])
        self._parent = parent
        self._positions = positions
        self._copied = {}

    def __missing__(self, name):
        value = self._parent[name]
        self[name] = self._copied[name] = value if len(value) == 1 else value[self._positions]
        return self[name]

    def _write_back(self):
        parent = self._parent
        for name, value in self.items():
            if value is self._copied.get(name):
                continue
            before = parent[name]
            if len(before) == len(value) == 1 and before[0] == value[0]:
                continue
            merged = before.repeat(parent.count) if len(before) == 1 else before.copy()
            merged[self._positions] = value
            parent[name] = merged
