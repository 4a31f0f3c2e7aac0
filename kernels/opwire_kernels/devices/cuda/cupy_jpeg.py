"""A GPU's JPEG decoders. Each has its own stream, so no other call's kernels wait behind a file."""

import queue
import threading
import types

from opwire_kernels.devices.cuda import nvimgcodec
from opwire_kernels.devices.cuda.cupy_context import Context  # Also readies CuPy's import.
from opwire_kernels.devices.cuda.cupy_streams import Event, Stream
from opwire_kernels.devices.cuda.gpu import GpuTensor

# isort: split
from cupy.cuda import runtime


class JpegDecoders:
    """A pool of decoders, made at first use. Any thread may call it, inside the `Context`."""

    def __init__(self, context: Context, index: int, memory: int) -> None:
        """The library's own buffers should fit `memory` bytes of the device."""
        self._context, self._index = context, index
        self._count = max(memory // nvimgcodec.DECODER_BYTES, 1)
        self._streams: list[Stream] = []
        self._idle: queue.LifoQueue[tuple[nvimgcodec.JpegDecoder, Stream]] = queue.LifoQueue()
        self._opening = threading.Lock()

    def decode(self, file: bytes, pixels: GpuTensor, after: Event) -> bool:
        """Waits for a free decoder, and then until it is done."""
        self._open()
        height, width, _ = pixels.shape
        interface = {"shape": pixels.shape, "typestr": "|u1", "data": (pixels.address, False)}
        array = types.SimpleNamespace(__cuda_array_interface__={**interface, "version": 3})
        decoder, stream = self._idle.get()
        try:
            stream.follow(after)
            taken = decoder.decode(file, (height, width), array, stream.ptr)
            runtime.streamSynchronize(stream.ptr)
            return taken
        finally:
            self._idle.put((decoder, stream))

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get()
        while self._streams:
            self._streams.pop().close()

    def _open(self) -> None:
        with self._opening:
            while len(self._streams) < self._count:
                decoder = nvimgcodec.JpegDecoder(self._index)
                self._streams.append(Stream(self._context))
                self._idle.put((decoder, self._streams[-1]))
