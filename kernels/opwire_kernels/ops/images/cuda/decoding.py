"""Decides which files nvImageCodec may decode, and whether to trust its result."""

import numpy as np

from opwire_kernels.devices.cuda import nvimgcodec
from opwire_kernels.devices.cuda.gpu import Gpu, GpuTensor
from opwire_kernels.ops.images import codecs, probes
from opwire_kernels.ops.images.headers import Header, read_header
from opwire_kernels.ops.images.spec import DECODED
from opwire_kernels.tensors import UINT8, TensorSpec

_GREY = 128
_LUMA = np.array([0.299, 0.587, 0.114])
# The library decodes Huffman codes on the host up to a million pixels, and above that on the GPU.
_TRIAL_SIZES = (75, 101), (1003, 1021)


def is_suitable(header: Header) -> bool:
    return (
        header.baseline
        and header.pixels <= nvimgcodec.MOST_PIXELS
        and header.length <= nvimgcodec.MOST_FILE_BYTES
    )


def decode(gpu: Gpu, file: bytes, pixels: GpuTensor) -> bool:
    """Decodes with the library. Returns False if the file must be decoded on the host.

    The library reports success for a file whose data ends early, and leaves the rest grey. So a
    file that ends in a grey pixel is left to libjpeg, which can tell whether it should.
    """
    # Pixels that the library leaves alone must not show another call's data.
    gpu.fill(pixels, _GREY)
    if not gpu.decode_jpeg(file, pixels):
        return False
    last = np.frombuffer(gpu.read(pixels, pixels.nbytes - _LUMA.size, _LUMA.size), UINT8)
    return bool(abs(last @ _LUMA - _GREY) > 1.5)


def trial(gpu: Gpu) -> str | None:
    """Tests the library at start-up, and returns what is wrong with it.

    The usual probes cannot tell: they would pass even if every file fell back to the host.
    """
    for height, width in _TRIAL_SIZES:
        file = probes.file_of(probes.waves(height, width), "jpeg")
        pixels = gpu.allocate(TensorSpec((height, width, 3), UINT8))
        if not decode(gpu, file, pixels):
            return f"it does not take an ordinary JPEG file of {width}x{height}"
        expected = codecs.decode(file, read_header(file, height * width), channels=3)
        if mismatch := DECODED.mismatch(gpu.to_host(pixels)[None], expected[None]):
            return mismatch
        if decode(gpu, file[: len(file) * 3 // 4] + file[-2:], pixels):
            return f"it makes up the pixels of a file of {width}x{height} that is cut short"
    return None
