"""The GPU interface, on the worker process."""

import collections
import math
import struct
import weakref

import numpy as np

from opwire_kernels.devices.cuda.gpu import Gpu, GpuTensor
from opwire_kernels.errors import OutOfMemoryError
from tests.emulator import build, gemm
from tests.emulator.worker import Command, Worker, sized, words

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_SHARED_BYTES = 48 << 10
_MAX_ARGUMENT_BYTES = 4096


class _Allocation:
    def __init__(self, ptr):
        self.ptr = ptr


class EmulatedGpu(Gpu):
    name = "cuda:0"
    description = "emulated GPU"
    compute_capability = 90

    def __init__(self, memory=8 << 30):
        self.memory = memory
        self.reversed = False  # The order in which blocks and threads run.
        self.largest_grids = collections.Counter()  # (file, kernel) -> blocks
        self._worker = Worker()
        self._live = {}  # address -> bytes
        self._modules = {}
        self._parameters = {}

    @property
    def allocated(self):
        return sum(self._live.copy().values())

    def _allocate(self, spec):
        fits = self.allocated + spec.nbytes <= self.memory
        address = self._worker.request_address(Command.ALLOCATE, spec.nbytes) if fits else 0
        if not address:
            raise OutOfMemoryError(f"the device could not allocate {spec.nbytes} bytes")
        self._live[address] = spec.nbytes
        allocation = _Allocation(address)
        weakref.finalize(allocation, self._release, address)
        return GpuTensor(spec.shape, spec.dtype, allocation)

    def _release(self, address):
        del self._live[address]
        self._worker.release(address)

    def write(self, tensor, offset, data):
        assert offset + len(data) <= tensor.nbytes
        self._worker.request(Command.WRITE, tensor.address + offset, len(data), payload=data)

    def read(self, tensor, offset, size):
        assert offset + size <= tensor.nbytes
        return memoryview(self._worker.request(Command.READ, tensor.address + offset, size))

    def fill(self, tensor, byte):
        self._worker.request(Command.FILL, tensor.address, tensor.nbytes, byte)

    def copy(self, target, source):
        self._worker.request(Command.COPY, target.address, target.nbytes, source.address)

    def gemm(self, product, *, tf32):
        gemm.multiply(self, product, tf32)

    def launch(self, kernel, grid, block, arguments, shared):
        _check_launch_limits(grid, block, shared)
        module, number = self._load(kernel.module), kernel.module.kernels.index(kernel.name)
        if kernel not in self._parameters:
            described = self._worker.request(Command.DESCRIBE, module, number)
            self._parameters[kernel] = described.decode().split()
        _check_types(kernel.name, self._parameters[kernel], arguments)
        values = b"".join(sized(_encode(argument)) for argument in arguments)
        assert len(values) <= _MAX_ARGUMENT_BYTES
        key = kernel.module.path.name, kernel.name
        self.largest_grids[key] = max(self.largest_grids[key], math.prod(grid))
        geometry = struct.pack("8I", *grid, *block, shared, self.reversed)
        self._worker.request(
            Command.LAUNCH, module, number, len(arguments), payload=geometry + values
        )

    def synchronize(self):
        """Every request has finished by the time it returns."""

    def release_idle_memory(self):
        """Nothing is cached."""

    def close(self):
        self._worker.close()

    def _load(self, module):
        if module not in self._modules:
            path = sized(bytes(build.module_library(module)))
            self._modules[module] = self._worker.request_address(Command.LOAD, payload=path)
        return self._modules[module]


def _check_launch_limits(grid, block, shared):
    sizes = zip((*grid, *block), (*_MAX_GRID, *_MAX_BLOCK), strict=True)
    if (
        not all(1 <= size <= limit for size, limit in sizes)
        or math.prod(block) > _MAX_BLOCK[0]
        or shared > _MAX_SHARED_BYTES
    ):
        raise ValueError(f"invalid launch: grid {grid}, block {block}, {shared} shared bytes")


def _check_types(name, parameters, arguments):
    given = [_type_code(argument) for argument in arguments]
    if len(given) != len(parameters) or not all(map(_accepts, parameters, given)):
        raise TypeError(f"{name} takes {parameters}, got {given}")


def _accepts(parameter, given):
    if given == "null" or parameter == "*void":
        return parameter.startswith("*") and given.startswith(("*", "null"))
    return parameter == given


def _type_code(argument):
    if argument is None:
        return "null"
    if isinstance(argument, GpuTensor):
        return f"*{argument.dtype.kind}{argument.dtype.itemsize}"
    if not isinstance(argument, np.generic):
        return type(argument).__name__
    return f"{argument.dtype.kind}{argument.dtype.itemsize}"


def _encode(argument):
    if argument is None:
        return words(0)
    return words(argument.address) if isinstance(argument, GpuTensor) else argument.tobytes()
