"""What the engine and the server need from any device."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

from opwire_kernels.algorithms import Target
from opwire_kernels.devices.arrays import Arrays
from opwire_kernels.devices.turns import HostMark, Mark, Pace, Turn
from opwire_kernels.errors import OutOfMemoryError
from opwire_kernels.tensors import Array, Shaped, TensorSpec

Tensor = TypeVar("Tensor", bound=Shaped)

# Waits for an operator, and raises if it found bad data, such as an index out of range.
Check: TypeAlias = Callable[[], None]


class Run(Protocol):
    """An algorithm's view of the device during one operator."""

    @property
    def checks(self) -> Sequence[Check]: ...

    def prepare(self, tensors: Sequence[Any]) -> None:
        """Makes dense tensors that hold garbage quick to write, in any order."""

    def zero(self, tensor: Any) -> None: ...


class Device(ABC, Generic[Tensor]):
    """Runs work in order, but may queue it and return early. The defaults here never queue.

    Memory is released when the last reference to its tensor goes, which may be while work on it
    is still queued. Any thread may allocate and copy. Only one at a time may be inside `running`,
    not counting those that wait in their checkpoint.
    """

    kind: Literal["cpu", "cuda"]
    name: str  # As --device spells it.
    description: str
    memory: int  # Bytes that this process could use.
    threads: int = 1
    compute_capability: int = 0
    turn: Turn | None = None  # The turn that new work is timed under, if any.

    # A GPU hands out memory in pages, so tensors take more than their bytes. Whatever fits
    # `capacity`, counted by `footprint` and `pages`, can be allocated.
    capacity: float = math.inf
    page_bytes: int = 0

    def footprint(self, nbytes: int) -> int:
        """What a tensor of this size takes of `capacity`."""
        return nbytes

    def pages(self, tensor: Tensor) -> range:
        """The numbers of the pages that a tensor keeps in use. Small tensors share one."""
        return range(0)

    def limit_cache(self, nbytes: int) -> None:
        """Asks that tensors and cached blocks together stay near this size."""
        return

    def allocate(self, spec: TensorSpec) -> Tensor:
        """A dense tensor that holds garbage."""
        try:
            return self._allocate(spec)
        except OutOfMemoryError:
            self.release_idle_memory()
            return self._allocate(spec)

    @abstractmethod
    def _allocate(self, spec: TensorSpec) -> Tensor:
        """Raises OutOfMemoryError."""

    @abstractmethod
    def release_idle_memory(self) -> None:
        """Hands cached blocks back to the driver or the operating system."""

    @abstractmethod
    def write(self, tensor: Tensor, offset: int, data: memoryview) -> None:
        """Copies bytes in, at a byte offset. The caller may reuse `data` afterwards."""

    @abstractmethod
    def read(self, tensor: Tensor, offset: int, size: int) -> memoryview:
        """Waits for bytes of a tensor. They may be a view of it."""

    def read_later(self, tensor: Tensor) -> Callable[[], memoryview]:
        """Starts to read a small tensor. Returns a function that waits for its bytes."""
        data = self.read(tensor, 0, TensorSpec.of(tensor).nbytes)
        return lambda: data

    def upload(self, tensor: Tensor) -> Callable[[int, memoryview], None]:
        """Returns a `write` for a new tensor, whose copies may overlap with other work."""
        return functools.partial(self.write, tensor)

    def download(self, tensors: Sequence[Tensor], chunk_bytes: int) -> Iterator[memoryview]:
        """Reads tensors in chunks while later work runs, which must not change them."""
        return (self.read(*chunk) for chunk in chunks_of(tensors, chunk_bytes))

    @abstractmethod
    def running(
        self, target: Target, checkpoint: Callable[[], None], pace: Pace | None = None
    ) -> AbstractContextManager[Run]:
        """The context in which one operator queues its work."""

    def arrays(self, limit: int) -> AbstractContextManager[Arrays]:
        """The context for a plug-in's function, on any thread. Its arrays should fit `limit`."""
        return nullcontext(Arrays(np, self._read_only, self.from_host))

    def _read_only(self, tensor: Tensor) -> Array:
        data = self.read(tensor, 0, TensorSpec.of(tensor).nbytes).toreadonly()
        return np.frombuffer(data, tensor.dtype).reshape(tensor.shape)

    def mark(self) -> Mark:
        """The point after all the work that is queued so far."""
        return HostMark()

    def synchronize(self) -> None:
        """Waits for the queued work."""
        return

    @abstractmethod
    def close(self) -> None: ...

    def from_host(self, array: Array) -> Tensor:
        tensor = self.allocate(TensorSpec.of(array))
        self.write(tensor, 0, bytes_of(np.ascontiguousarray(array)))
        return tensor

    def to_host(self, tensor: Tensor) -> Array:
        return self._read_only(tensor).copy()


def chunks_of(tensors: Sequence[Tensor], chunk_bytes: int) -> Iterator[tuple[Tensor, int, int]]:
    """Each chunk's tensor, offset and size."""
    for tensor in tensors:
        total = TensorSpec.of(tensor).nbytes
        for offset in range(0, total, chunk_bytes):
            yield tensor, offset, min(chunk_bytes, total - offset)


def bytes_of(array: Array) -> memoryview:
    """The memory of a dense array. The buffer protocol alone would refuse bfloat16."""
    return array.reshape(-1).view(np.uint8).data
