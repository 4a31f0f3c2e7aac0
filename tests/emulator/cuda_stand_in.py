"""Stands in for CuPy's bindings of the CUDA runtime and driver, on the emulator's worker.

Work waits in its stream until something synchronizes, so a missing wait gives a wrong result.
"""

import collections
import ctypes
import itertools
import struct
import threading
import weakref

import cupy
from cupy.cuda import runtime

from opwire_kernels.errors import DeviceFaultError
from tests.emulator.worker import Command, Worker, sized

GPU = 1  # Not the device that a new thread starts on.
OUT_OF_MEMORY, INVALID_DEVICE, ILLEGAL_ADDRESS = 2, 101, 700


class DriverError(RuntimeError):
    """CuPy's own cannot be made without a driver."""

    def __init__(self, status):
        super().__init__(f"driver error {status}")
        self.status = status


class Card:
    """The state behind the bindings."""

    def __init__(self, memory=1 << 30):
        self.worker = Worker()
        self.free_bytes = memory
        self.capability = (9, 0)
        self.handles = {}  # What must be released by hand -> what it stands for.
        self.thread = threading.local()
        self._queues = collections.defaultdict(collections.deque)
        self._broken = False

    def check(self, error=runtime.CUDARuntimeError):
        assert getattr(self.thread, "device", 0) == GPU, "this thread is on another device"
        if self._broken:
            raise error(ILLEGAL_ADDRESS)

    def enqueue(self, stream, work):
        assert stream, "the default stream would order copies after other calls' kernels"
        self._queues[stream].append(work)

    def wait(self, *streams):
        """For these streams, or for all."""
        self.check()
        try:
            for stream in streams or list(self._queues):
                while self._queues[stream]:
                    self._queues[stream].popleft()()
        except DeviceFaultError:
            self._broken = True
        self.check()

    def read(self, address, size):
        return self.worker.request(Command.READ, address, size)

    def write(self, address, data):
        self.worker.request(Command.WRITE, address, len(data), payload=data)


class Runtime:
    def __init__(self, card):
        self._card = card

    def getDeviceProperties(self, device):
        if device > GPU:
            raise runtime.CUDARuntimeError(INVALID_DEVICE)
        major, minor = self._card.capability
        return {"name": b"stand-in", "major": major, "minor": minor}

    def setDevice(self, device):
        self._card.thread.device = device

    def memGetInfo(self):
        self._card.check()
        return self._card.free_bytes, 2 * self._card.free_bytes

    def hostAlloc(self, size, flags):
        self._card.check()
        buffer = ctypes.create_string_buffer(size)
        self._card.handles[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

    def freeHost(self, ptr):
        self._card.check()
        del self._card.handles[ptr]

    def memcpyAsync(self, dst, src, size, kind, stream):
        card = self._card
        card.check()
        copies = {
            runtime.memcpyHostToDevice: lambda: card.write(dst, ctypes.string_at(src, size)),
            runtime.memcpyDeviceToHost: lambda: ctypes.memmove(dst, card.read(src, size), size),
            runtime.memcpyDeviceToDevice: lambda: card.write(dst, card.read(src, size)),
        }
        card.enqueue(stream, copies[kind])

    def memsetAsync(self, ptr, value, size, stream):
        self._card.check()
        self._card.enqueue(stream, lambda: self._card.write(ptr, bytes([value]) * size))

    def deviceSynchronize(self):
        self._card.wait()


class Driver:
    """An image is the path of a library for the emulator, and a symbol is a kernel's number."""

    def __init__(self, card):
        self._card = card
        self._functions = []

    def moduleLoadData(self, image):
        self._card.check(DriverError)
        module = self._card.worker.request_address(Command.LOAD, payload=sized(image))
        self._card.handles[module] = image
        return module

    def moduleUnload(self, module):
        self._card.check(DriverError)
        del self._card.handles[module]

    def moduleGetFunction(self, module, funcname):
        self._functions.append((module, int(funcname)))
        return len(self._functions) - 1

    def launchKernel(
        self,
        f,
        grid_dim_x,
        grid_dim_y,
        grid_dim_z,
        block_dim_x,
        block_dim_y,
        block_dim_z,
        shared_mem_bytes,
        stream,
        kernel_params,
        extra,
    ):
        self._card.check(DriverError)
        assert extra == 0
        worker, kernel = self._card.worker, self._functions[f]
        types = worker.request(Command.DESCRIBE, *kernel).decode().split()
        sizes = [8 if code.startswith("*") else int(code[1:]) for code in types]
        addresses = (ctypes.c_void_p * len(sizes)).from_address(kernel_params)
        values = b"".join(map(sized, map(ctypes.string_at, addresses, sizes)))
        grid, block = (grid_dim_x, grid_dim_y, grid_dim_z), (block_dim_x, block_dim_y, block_dim_z)
        payload = struct.pack("8I", *grid, *block, shared_mem_bytes, False) + values
        self._card.enqueue(
            stream, lambda: worker.request(Command.LAUNCH, *kernel, len(sizes), payload=payload)
        )


class Stream:
    _numbers = itertools.count(1)

    def __init__(self, card, non_blocking=False):
        card.check()
        assert non_blocking
        self._card = card
        self.ptr = next(self._numbers)

    def __enter__(self):
        self._card.thread.stream = self.ptr

    def __exit__(self, *exception):
        self._card.thread.stream = 0

    def synchronize(self):
        self._card.wait(self.ptr)


class _Pointer:
    def __init__(self, ptr):
        self.ptr = ptr


class MemoryPool:
    """Like CuPy's, it keeps what is released until it is told to, or runs short itself."""

    def __init__(self, card):
        self._card = card
        self._idle = []

    def malloc(self, size):
        card = self._card
        card.check()
        if size > card.free_bytes:
            self.free_all_blocks()
        if size > card.free_bytes:
            raise cupy.cuda.memory.OutOfMemoryError(size, 0)
        card.free_bytes -= size
        pointer = _Pointer(card.worker.request_address(Command.ALLOCATE, size))
        weakref.finalize(pointer, self._idle.append, (pointer.ptr, size))
        return pointer

    def free_all_blocks(self):
        while self._idle:
            address, size = self._idle.pop()
            self._card.worker.release(address)
            self._card.free_bytes += size
