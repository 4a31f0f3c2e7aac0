"""Operators whose work is done by codec libraries, on the host, a file at a time.

A codec cannot pause, and the memory that it needs shows only in a file's header. So such an
operator hands its files to a pool of threads, which has a memory budget of its own.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from opwire_kernels.algorithms import Target
from opwire_kernels.devices.base import Device
from opwire_kernels.operators import Operator

# The work on one file. Before it takes much memory, it yields how many bytes it needs from there
# on. The pool may keep it waiting, and may continue it on another thread.
Piece: TypeAlias = Iterator[int]
# Runs the pieces numbered 0 to count - 1, several at once, and returns when all have ended.
Spread: TypeAlias = Callable[[Callable[[int], Piece], int], None]


def one_by_one(piece: Callable[[int], Piece], count: int) -> None:
    """The `Spread` of an engine that has no server around it."""
    for number in range(count):
        for _ in piece(number):
            pass


@dataclass(frozen=True)
class FileLimits:
    pixels: int = 200_000_000
    memory_bytes: int = 4 << 30  # The most that a piece may ask for.


@dataclass(frozen=True)
class PooledRun:
    """A pooled algorithm's view of the server."""

    device: Device[Any]
    target: Target
    checkpoint: Callable[[], None]
    spread: Spread
    limits: FileLimits


class PooledOperator(Operator):
    """Its algorithms take `(PooledRun, problem, *inputs)`, and return their results.

    They allocate those, and their workspace, by themselves. They see empty batches too.
    """
