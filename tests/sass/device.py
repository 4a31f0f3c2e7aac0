"""The GPU interface, on the interpreter. Every operation has finished when it returns."""

import collections
import functools
import importlib.util
import itertools
import math
import weakref

import numpy as np

from opwire_kernels.devices.cuda.gpu import Gpu, GpuTensor
from opwire_kernels.errors import DeviceFaultError, DeviceUnavailableError, OutOfMemoryError
from tests import sass
from tests.emulator import gemm
from tests.emulator.device import _check_launch_limits, _encode
from tests.sass.cubin import RESERVED_SHARED, find_nvdisasm
from tests.sass.memory import POISON

_SPACING = 1 << 36  # Between allocations, so that no stray access lands in another.
_START = (1 << 32) - 256  # Each allocation crosses a multiple of 2^32, so that a lost carry shows.


def missing_tool():
    """Why machine code cannot be compiled and read here, or None."""
    if importlib.util.find_spec("cupy") is None:
        return "CuPy is not installed, and NVRTC is found through it"
    return None if find_nvdisasm() else "nvdisasm is not installed"


@functools.cache
def _compile(module):
    from opwire_kernels.devices.cuda.nvrtc import compile_module  # It needs CuPy.

    cubin = compile_module(module, SassGpu.compute_capability)
    return cubin.code, cubin.symbols


def function_of(kernel):
    code, symbols = _compile(kernel.module)
    return sass.load(code, symbols[kernel.name])


class _Allocation:
    def __init__(self, ptr, data):
        self.ptr = ptr
        self.data = data


class SassGpu(Gpu):
    name = "cuda:0"
    description = "sm_90 machine code on the CPU"
    compute_capability = 90
    poison = POISON

    def __init__(self, memory=8 << 30):
        if why := missing_tool():
            raise DeviceUnavailableError(why)
        self.memory = memory
        self.largest_grids = collections.Counter()  # (file, kernel) -> blocks
        self._allocations = weakref.WeakValueDictionary()
        self._numbers = itertools.count(1)

    def _allocate(self, spec):
        if spec.nbytes > self.memory:
            raise OutOfMemoryError(f"the device could not allocate {spec.nbytes} bytes")
        number, data = next(self._numbers), np.full(spec.nbytes, self.poison, np.uint8)
        self._allocations[number] = allocation = _Allocation(number * _SPACING + _START, data)
        return GpuTensor(spec.shape, spec.dtype, allocation)

    def write(self, tensor, offset, data):
        _bytes(tensor)[offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    def read(self, tensor, offset, size):
        assert offset + size <= tensor.nbytes
        return _bytes(tensor)[offset : offset + size].data

    def fill(self, tensor, byte):
        _bytes(tensor)[:] = byte

    def copy(self, target, source):
        _bytes(target)[:] = _bytes(source)

    def gemm(self, product, *, tf32):
        gemm.multiply(self, product, tf32)

    def launch(self, kernel, grid, block, arguments, shared, **options):
        """`options` go to the interpreter."""
        function, values = function_of(kernel), [_encode(argument) for argument in arguments]
        _check_launch_limits(grid, block, shared + function.static_shared - RESERVED_SHARED)
        key = kernel.module.path.name, kernel.name
        self.largest_grids[key] = max(self.largest_grids[key], math.prod(grid))
        try:
            sass.launch(function, grid, block, values, shared, self._find, **options)
        except sass.SassError as error:
            raise DeviceFaultError(f"{kernel.name}: {error}") from error

    def synchronize(self):
        """Nothing is ever queued."""

    def release_idle_memory(self):
        """Nothing is cached."""

    def close(self):
        """Memory goes with its tensors."""

    def _find(self, address):
        allocation = self._allocations.get(address // _SPACING)
        return allocation and (allocation.ptr, allocation.data)


def _bytes(tensor):
    return tensor.allocation.data[tensor.offset : tensor.offset + tensor.nbytes]
