"""Finds races in shared memory.

The interpreter keeps all warps in step, so a missing barrier would seldom change a result. This
looks for the cause: two warps that touch one byte with no barrier between, one of them to write.
"""

import collections
import itertools

import numpy as np

from tests.sass.errors import SassError

# What one warp does to a byte -> what no other warp may have done to it since the last barrier.
_CONFLICTS = {
    "read": ("wrote", "updated"),
    "wrote": ("read", "wrote", "updated"),
    "updated": ("read", "wrote"),  # Atomically.
}
# Each warp of a block marks the bytes that it touches with its own four of eight bits. No mark
# contains another, so a byte with any further bit has been touched by another warp.
_MARKS = np.array(
    [sum(1 << bit for bit in bits) for bits in itertools.combinations(range(8), 4)][:32], np.uint8
)
_MAX_UNMARKED = 200


class RaceDetector:
    def __init__(self, size):
        self._size = size
        self.forget()

    def forget(self):
        self._marks = {}  # Action -> a mark for each byte.
        # Most reads meet a barrier before any write, so accesses are marked only when needed.
        self._unmarked = collections.defaultdict(list)

    def note(self, action, warps, indices, size):
        """Raises SassError if the access races. `indices` count cells of `size` bytes."""
        self._unmarked[action].append((warps, indices, size))
        if len(self._unmarked[action]) > _MAX_UNMARKED:
            self._mark(action)
        for earlier in _CONFLICTS[action]:
            if earlier in self._unmarked:
                for words, own in _words(self._mark(earlier), warps, size):
                    if (words[indices] & ~own).any():
                        raise SassError(
                            f"race in shared memory: another warp {earlier} these bytes, "
                            "with no barrier between"
                        )

    def _mark(self, action):
        if action not in self._marks:
            self._marks[action] = np.zeros(self._size, np.uint8)
        while self._unmarked[action]:
            warps, indices, size = self._unmarked[action].pop()
            for words, own in _words(self._marks[action], warps, size):
                words[indices] |= own
                # Where several warps share a cell, NumPy has kept only the last one's mark.
                words[indices[words[indices] & own != own]] = np.iinfo(words.dtype).max
        return self._marks[action]


def _words(marks, warps, size):
    """The marks of each cell as one or two integers, each with the warps' own marks to match."""
    width = min(size, 8)
    own = _MARKS.repeat(width).view(f"u{width}")[warps & len(_MARKS) - 1]
    count = size // width
    return [(marks.view(own.dtype)[first::count], own) for first in range(count)]
