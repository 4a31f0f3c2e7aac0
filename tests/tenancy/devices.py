"""Devices that a test can watch, hold up and break."""

import dataclasses
import threading
import weakref

from opwire_kernels.devices.cpu.device import CpuDevice
from opwire_kernels.devices.cuda.gpu import GpuTensor
from opwire_kernels.errors import OutOfMemoryError
from tests.emulator.device import EmulatedGpu

LEFTOVER = 0xA5
# A call that makes a tensor of one of these lengths meets that fault.
STRAY_ACCESS, HUNG_KERNEL, HUNG_COPY = 1001, 1002, 1003


class WatchedCpu(CpuDevice):
    """Counts the memory that is really alive, and hands it out dirty."""

    def __init__(self):
        super().__init__(threads=1)
        self.idle_releases = 0
        self._blocks = weakref.WeakValueDictionary()

    @property
    def live_tensors(self):
        return len(self._blocks)

    def _allocate(self, spec):
        tensor = super()._allocate(spec)
        tensor.base.fill(LEFTOVER)
        self._blocks[id(tensor.base)] = tensor.base
        return tensor

    def release_idle_memory(self):
        self.idle_releases += 1


class FaultyGpu(EmulatedGpu):
    def __init__(self, memory=64 << 20):
        super().__init__(memory)
        self.cached = 0  # Bytes that a pool would hold until it is emptied.
        self.hanging = threading.Event()
        self.recover = threading.Event()

    def _allocate(self, spec):
        if self.allocated + self.cached + spec.nbytes > self.memory:
            raise OutOfMemoryError(f"the device could not allocate {spec.nbytes} bytes")
        return super()._allocate(spec)

    def release_idle_memory(self):
        self.cached = 0

    def write(self, tensor, offset, data):
        if tensor.size == HUNG_COPY:
            self._hang()
        super().write(tensor, offset, data)

    def launch(self, kernel, grid, block, arguments, shared):
        lengths = {argument.size for argument in arguments if isinstance(argument, GpuTensor)}
        if HUNG_KERNEL in lengths:
            self._hang()
        if STRAY_ACCESS in lengths:
            arguments = list(map(_past_its_end, arguments))
        super().launch(kernel, grid, block, arguments, shared)

    def _hang(self):
        self.hanging.set()
        self.recover.wait()


class Turnstile:
    """Holds up a server's operators until it is opened, and notes their results' lengths."""

    def __init__(self, server):
        self.lengths = []
        self.open = threading.Event()
        self._queue = server.pipeline.engine.queue
        server.pipeline.engine.queue = self._pass

    def _pass(self, plan, *arguments):
        self.lengths.append(plan.problem.outputs[0].size)
        self.open.wait()
        return self._queue(plan, *arguments)


def _past_its_end(argument):
    if not isinstance(argument, GpuTensor):
        return argument
    return dataclasses.replace(argument, offset=argument.offset + -(-argument.nbytes // 16) * 16)
