"""CUDA kernels as Python names them, and the values that they take."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opwire_kernels import tensors
from opwire_kernels.sources import SOURCE_ROOT, cuda_sources
from opwire_kernels.tensors import DType

if TYPE_CHECKING:
    from opwire_kernels.devices.cuda.gpu import GpuRun, GpuTensor

_PYTHON_VALUES = (int, float, list, tuple)

C_TYPES: dict[DType, str] = {
    tensors.FLOAT16: "__half",
    tensors.BFLOAT16: "__nv_bfloat16",
    tensors.FLOAT32: "float",
    tensors.FLOAT64: "double",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"u{bits}" for bits in (8, 16, 32, 64)},
}


def instance(template: str, *arguments: DType | int | bool | str) -> str:
    """A template's instantiation as C++ spells it: `instance("copy", FLOAT16, 8)`."""
    return f"{template}<{', '.join(map(_spell, arguments))}>" if arguments else template


def _spell(argument: DType | int | bool | str) -> str:
    if isinstance(argument, np.dtype):
        return C_TYPES[argument]
    return str(argument).lower() if isinstance(argument, bool) else str(argument)


class Module:
    """A `.cu` file, and every kernel that is compiled from it."""

    def __init__(
        self, path: str | Path, kernels: Iterable[str], *, wide: Iterable[str] = ()
    ) -> None:
        """`wide` names further kernels: the fast paths, which must compile to 128-bit accesses."""
        self.path = SOURCE_ROOT / path
        self.wide = tuple(wide)
        self.kernels = tuple(dict.fromkeys((*kernels, *self.wide)))

    @functools.cache  # noqa: B019 - modules live as long as the process
    def kernel(self, template: str, *arguments: DType | int | bool | str) -> Kernel:
        name = instance(template, *arguments)
        if name not in self.kernels:
            raise KeyError(f"{self.path.name} does not compile {name}")
        return Kernel(self, name)

    def sources(self) -> list[Path]:
        """The files whose text decides what the module compiles to."""
        return cuda_sources(self.path)


@dataclass(frozen=True)
class Kernel:
    module: Module
    name: str


class Launch(NamedTuple):
    """A launch without its tensors. Worth caching if it has structs, which are slow to build.

    The kernel's parameters are the number of its slice's first block, the tensors, and `arguments`.
    """

    kernel: Kernel
    blocks: int
    threads: int
    block_work: int
    arguments: tuple[Any, ...]
    shared: int = 0

    def queue(self, gpu: GpuRun, *tensors: GpuTensor) -> None:
        kernel, blocks, threads, work, arguments, shared = self
        gpu.launch_in_slices(kernel, blocks, threads, work, *tensors, *arguments, shared=shared)


def by_value(value: Any) -> Any:
    """A kernel argument in NumPy's terms. Python's int is `i64`, and its float is `float`."""
    if not isinstance(value, _PYTHON_VALUES):  # The common case comes first, for speed.
        return value
    if isinstance(value, bool):
        return np.bool_(value)
    if isinstance(value, int):
        return np.int64(value)
    if isinstance(value, float):
        return np.float32(value)
    return np.array([by_value(element) for element in value])


def struct(**fields: Any) -> np.void:
    """A C struct with these fields in this order. A field may be a list, or another struct."""
    values = [np.asarray(by_value(value)) for value in fields.values()]
    members = [(name, value.dtype, value.shape) for name, value in zip(fields, values, strict=True)]
    return np.void(tuple(values), np.dtype(members, align=True))


@functools.lru_cache(maxsize=1024)
def divisor(value: int) -> np.void:
    """The `Divisor` of common.cuh."""
    shift = (value - 1).bit_length()
    multiplier = (((1 << shift) - value) << 64) // value + 1
    return struct(value=value, multiplier=np.uint64(multiplier), shift=shift)


@functools.lru_cache(maxsize=1024)
def short_divisor(value: int) -> np.void:
    """The `ShortDivisor` of common.cuh."""
    shift = (value - 1).bit_length()
    multiplier = (((1 << shift) - value) << 32) // value + 1
    return struct(value=np.int32(value), multiplier=np.uint32(multiplier), shift=np.int32(shift))
