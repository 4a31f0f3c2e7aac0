"""What the engine and the server need from any device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, Literal, Protocol, TypeVar

import numpy as np

from opwire_kernels.algorithms import Target
from opwire_kernels.errors import OutOfMemoryError
from opwire_kernels.tensors import Array, Shaped, TensorSpec

Tensor = TypeVar("Tensor", bound=Shaped)

# How long an operator may hold the device before it offers it to others.
SLICE_SECONDS = 0.02


class Run(Protocol):
    """An algorithm's view of the device during one operator."""

    def zero(self, tensor: Any) -> None: ...


class Device(ABC, Generic[Tensor]):
    """Memory is released when the last reference to its tensor goes.

    Any thread may allocate and copy. Only one at a time may be inside `running`, not counting
    those that wait in their checkpoint.
    """

    kind: Literal["cpu", "cuda"]
    name: str  # As --device spells it.
    description: str
    memory: int  # Bytes that this process could use.
    threads: int = 1
    compute_capability: int = 0

    def allocate(self, spec: TensorSpec, *, lasting: bool = False) -> Tensor:
        """A dense tensor that holds garbage. A `lasting` one will outlive its call."""
        try:
            return self._allocate(spec, lasting=lasting)
        except OutOfMemoryError:
            self.release_idle_memory()
            return self._allocate(spec, lasting=lasting)

    @abstractmethod
    def _allocate(self, spec: TensorSpec, *, lasting: bool) -> Tensor:
        """Raises OutOfMemoryError."""

    @abstractmethod
    def write(self, tensor: Tensor, offset: int, data: memoryview) -> None:
        """Copies bytes in, at a byte offset, and returns when they have arrived."""

    @abstractmethod
    def read(self, tensor: Tensor, offset: int, size: int) -> memoryview:
        """Bytes of a tensor. They may be a view of it."""

    @abstractmethod
    def running(
        self, target: Target, checkpoint: Callable[[], None]
    ) -> AbstractContextManager[Run]:
        """Brackets one operator. Leaving waits for the device, after a failure too."""

    @abstractmethod
    def release_idle_memory(self) -> None:
        """Hands cached blocks back to the driver or the operating system."""

    @abstractmethod
    def close(self) -> None: ...

    def from_host(self, array: Array) -> Tensor:
        tensor = self.allocate(TensorSpec.of(array))
        self.write(tensor, 0, bytes_of(np.ascontiguousarray(array)))
        return tensor

    def to_host(self, tensor: Tensor) -> Array:
        data = self.read(tensor, 0, TensorSpec.of(tensor).nbytes)
        return np.frombuffer(data, tensor.dtype).reshape(tensor.shape).copy()


def bytes_of(array: Array) -> memoryview:
    """The memory of a dense array. The buffer protocol alone would refuse bfloat16."""
    return array.reshape(-1).view(np.uint8).data
