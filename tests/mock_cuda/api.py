"""The functions of the CUDA runtime and driver that CuPy calls for us, with their C signatures."""

import ctypes
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint

import numpy as np

from tests import sass
from tests.mock_cuda.card import GPU
from tests.mock_cuda.entry_points import StatusError

Address = Handle = c_size_t
IntResult, WordResult = POINTER(c_int), POINTER(c_size_t)

# From driver_types.h.
INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE, INVALID_HANDLE, NOT_READY = 1, 2, 101, 400, 600
_HOST_TO_DEVICE, _DEVICE_TO_HOST, _DEVICE_TO_DEVICE, _BY_ADDRESS = 1, 2, 3, 4
_NON_BLOCKING, _DISABLE_TIMING = 1, 2
_UNREGISTERED, _PINNED, _ON_DEVICE = 0, 1, 2
# In cudaDeviceProp, which starts with the name.
_WARP_OFFSET, _MAJOR_OFFSET, _PROPERTIES_BYTES = 308, 360, 1000
_CUDA_VERSION = 13000
_MOST_SHARED_BYTES = 48 << 10
_MAJOR_ATTRIBUTE, _MINOR_ATTRIBUTE = 75, 76

# CuPy keeps the kernels that it compiles for as long as the process lives, so these outlive a card.
_FUNCTIONS = []  # (cubin, symbol). A function's handle is its position, from 1.
_CUBINS = []  # Likewise for modules.


class _Library:
    def __init__(self, card):
        self._card = card


class Devices(_Library):
    def cudaDriverGetVersion(self, version: IntResult):
        version[0] = _CUDA_VERSION

    def cudaRuntimeGetVersion(self, version: IntResult):
        version[0] = _CUDA_VERSION

    def cudaGetLastError(self):
        pass

    def cudaGetDeviceCount(self, count: IntResult):
        count[0] = GPU + 1

    def cudaGetDevice(self, device: IntResult):
        device[0] = getattr(self._card.thread, "device", 0)

    def cudaSetDevice(self, device: c_int):
        if device > GPU:
            raise StatusError(INVALID_DEVICE)
        self._card.thread.device = device

    def cudaDeviceGetAttribute(self, value: IntResult, attribute: c_int, device: c_int):
        """CuPy also asks for clock rates and the like, and makes no use of them."""
        major, minor = self._card.capability
        value[0] = {_MAJOR_ATTRIBUTE: major, _MINOR_ATTRIBUTE: minor}.get(attribute, 0)

    def cudaGetDeviceProperties(self, properties: Address, device: c_int):
        if device > GPU:
            raise StatusError(INVALID_DEVICE)
        ctypes.memmove(properties, b"mock GPU".ljust(_PROPERTIES_BYTES, b"\0"), _PROPERTIES_BYTES)
        (c_int * 2).from_address(properties + _MAJOR_OFFSET)[:] = self._card.capability
        c_int.from_address(properties + _WARP_OFFSET).value = 32


class Allocations(_Library):
    def cudaMemGetInfo(self, free: WordResult, total: WordResult):
        with self._card.call("cudaMemGetInfo"):
            memory = self._card.memory
            free[0], total[0] = memory.size - memory.used, memory.size

    def cudaMalloc(self, address: WordResult, size: c_size_t):
        with self._card.call("cudaMalloc"):
            if not (found := self._card.memory.allocate(size)):
                raise StatusError(OUT_OF_MEMORY)
            address[0] = found

    def cudaFree(self, address: Address):
        """CUDA does not promise that this waits for queued work, so here it does not."""
        with self._card.call("cudaFree"):
            self._card.memory.free(address)

    def cudaHostAlloc(self, address: WordResult, size: c_size_t, flags: c_uint):
        with self._card.call("cudaHostAlloc"):
            pinned = np.zeros(size, np.uint8)
            address[0] = pinned.ctypes.data
            self._card.handles[address[0]] = pinned

    def cudaFreeHost(self, address: Address):
        with self._card.call("cudaFreeHost"):
            assert not any(self._card.streams.queues.values()), "a queued copy may still need it"
            del self._card.handles[address]

    def cudaMemsetAsync(self, address: Address, byte: c_int, size: c_size_t, stream: Handle):
        card = self._card
        with card.call("cudaMemsetAsync"):
            card.enqueue(stream, lambda: card.memory.view(address, size).fill(byte), moved=size)

    def cudaPointerGetAttributes(self, attributes: IntResult, address: Address):
        host = _PINNED if self._is_pinned(address, 1) else _UNREGISTERED
        attributes[0] = _ON_DEVICE if self._card.memory.find(address) else host
        attributes[1] = GPU

    def cudaMemcpyAsync(
        self, target: Address, source: Address, size: c_size_t, kind: c_int, stream: Handle
    ):
        card = self._card
        kind = _DEVICE_TO_DEVICE if kind == _BY_ADDRESS else kind  # As CuPy uses it.
        write = _host_bytes if kind == _DEVICE_TO_HOST else card.memory.view
        read = _host_bytes if kind == _HOST_TO_DEVICE else card.memory.view
        host = target if kind == _DEVICE_TO_HOST else source
        pageable = kind != _DEVICE_TO_DEVICE and not self._is_pinned(host, size)
        assert card.allows_pageable or not pageable, "memory that is not pinned makes the host wait"
        with card.call("cudaMemcpyAsync"):
            card.enqueue(
                stream,
                lambda: np.copyto(write(target, size), read(source, size)),
                moved=2 * size if kind == _DEVICE_TO_DEVICE else 0,
                is_computation=kind == _DEVICE_TO_DEVICE,
            )
            recordings = [card.streams.record(stream)] if pageable else []
        if recordings:
            card.wait(recordings)

    def _is_pinned(self, address, size):
        return any(
            isinstance(pinned, np.ndarray) and start <= address <= start + pinned.size - size
            for start, pinned in list(self._card.handles.items())
        )


def _host_bytes(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


class _Event:
    def __init__(self, timed):
        self.timed = timed
        self.recording = None


class StreamsAndEvents(_Library):
    def cudaStreamCreateWithFlags(self, stream: WordResult, flags: c_uint):
        assert flags == _NON_BLOCKING, "it would wait for other code's use of the default stream"
        with self._card.call("cudaStreamCreate"):
            stream[0] = self._card.new_handle("a stream")
            self._card.streams.create(stream[0])

    def cudaStreamCreateWithPriority(self, stream: WordResult, flags: c_uint, priority: c_int):
        self.cudaStreamCreateWithFlags(stream, flags)

    def cudaStreamDestroy(self, stream: Handle):
        with self._card.call("cudaStreamDestroy"):
            del self._card.handles[stream]

    def cudaStreamIsCapturing(self, stream: Handle, status: IntResult):
        with self._card.call("cudaStreamIsCapturing"):
            status[0] = 0

    def cudaStreamWaitEvent(self, stream: Handle, event: Handle, flags: c_uint):
        with self._card.call("cudaStreamWaitEvent"):
            self._card.streams.follow(stream, self._card.handles[event].recording)

    def cudaStreamSynchronize(self, stream: Handle):
        with self._card.call("cudaStreamSynchronize"):
            recording = self._card.streams.record(stream)
        self._card.wait([recording])

    def cudaDeviceSynchronize(self):
        streams = self._card.streams
        with self._card.call("cudaDeviceSynchronize"):
            recordings = list(map(streams.record, streams.queues))
        self._card.wait(recordings)

    def cudaEventCreateWithFlags(self, event: WordResult, flags: c_uint):
        with self._card.call("cudaEventCreate"):
            event[0] = self._card.new_handle(_Event(timed=not flags & _DISABLE_TIMING))

    def cudaEventDestroy(self, event: Handle):
        with self._card.call("cudaEventDestroy"):
            del self._card.handles[event]

    def cudaEventRecord(self, event: Handle, stream: Handle):
        with self._card.call("cudaEventRecord"):
            self._card.handles[event].recording = self._card.streams.record(stream)

    def cudaEventQuery(self, event: Handle):
        with self._card.call("cudaEventQuery"):
            return NOT_READY if self._card.handles[event].recording.time is None else 0

    def cudaEventSynchronize(self, event: Handle):
        with self._card.call("cudaEventSynchronize"):
            recording = self._card.handles[event].recording
        self._card.wait([recording])

    def cudaEventElapsedTime(self, milliseconds: POINTER(c_float), start: Handle, end: Handle):
        with self._card.call("cudaEventElapsedTime"):
            events = self._card.handles[start], self._card.handles[end]
            if not all(event.timed for event in events):
                raise StatusError(INVALID_HANDLE)
            first, last = (event.recording.time for event in events)
            if first is None or last is None:
                raise StatusError(NOT_READY)
            milliseconds[0] = (last - first) * 1e3


class Driver(_Library):
    _TEXT = ctypes.create_string_buffer(b"an error of the mock driver")

    def cuGetErrorName(self, status: c_int, text: WordResult):
        text[0] = ctypes.addressof(self._TEXT)

    def cuGetErrorString(self, status: c_int, text: WordResult):
        text[0] = ctypes.addressof(self._TEXT)

    def cuCtxGetCurrent(self, context: WordResult):
        context[0] = 1

    def cuModuleLoadData(self, module: WordResult, image: Address):
        with self._card.call("cuModuleLoadData"):
            _CUBINS.append(_elf_file_at(image))
            module[0] = len(_CUBINS)
            self._card.handles[module[0]] = "a module"

    def cuModuleUnload(self, module: Handle):
        with self._card.call("cuModuleUnload"):
            del self._card.handles[module]

    def cuModuleGetFunction(self, function: WordResult, module: Handle, symbol: c_char_p):
        with self._card.call("cuModuleGetFunction"):
            _FUNCTIONS.append((_CUBINS[module - 1], symbol.decode()))
            function[0] = len(_FUNCTIONS)

    def cuLaunchKernel(
        self, function: Handle,
        grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared: c_uint, stream: Handle, parameters: WordResult, extra: Address,
    ):  # fmt: skip
        card, (cubin, symbol) = self._card, _FUNCTIONS[function - 1]
        grid, block = (grid_x, grid_y, grid_z), (block_x, block_y, block_z)
        if 0 in (*grid, *block) or shared > _MOST_SHARED_BYTES or extra:
            raise StatusError(INVALID_VALUE)
        code = sass.load(cubin, symbol)
        sizes = code.parameter_sizes
        arguments = list(map(ctypes.string_at, parameters[: len(sizes)], sizes))
        blocks = grid_x * grid_y * grid_z
        with card.call("cuLaunchKernel"):
            card.launches.append((symbol, blocks))
            card.enqueue(
                stream,
                lambda: sass.launch(code, grid, block, arguments, shared, card.memory.find),
                card.kernel_seconds(symbol, blocks),
            )


def _elf_file_at(address):
    """The driver is given no size. The file ends with the later of its two tables of headers."""
    programs, sections = (ctypes.c_uint64 * 2).from_address(address + 0x20)
    program_bytes, program_count, section_bytes, section_count = (ctypes.c_uint16 * 4).from_address(
        address + 0x36
    )
    ends = programs + program_bytes * program_count, sections + section_bytes * section_count
    return ctypes.string_at(address, max(ends))
