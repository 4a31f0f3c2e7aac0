"""JPEG through NVIDIA's nvImageCodec: on a GPU, or on the library's CPU back end."""

import contextlib
import functools
import importlib
import importlib.util
import os
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np

from opwire_kernels.checks import Pair
from opwire_kernels.errors import DeviceUnavailableError

# The library keeps buffers of its own, which grow with the largest file that a decoder has met.
MOST_PIXELS, MOST_FILE_BYTES = 1 << 24, 16 << 20
DECODER_BYTES = 8 * MOST_PIXELS  # About, at those limits.

_PACKAGE = "nvidia.nvimgcodec"
_JPEG_EXTENSIONS = "libnvjpeg_ext.so*", "libjpeg_turbo_ext.so*"
_importing = threading.Lock()


@functools.cache
def folder() -> Path | None:
    """The library's folder, or None if it is not installed."""
    with contextlib.suppress(ImportError):
        if (found := importlib.util.find_spec(_PACKAGE)) and found.origin:
            return Path(found.origin).parent
    return None


class JpegDecoder:
    """Decodes one file at a time, on the GPU with this index. None is the CPU."""

    def __init__(self, index: int | None) -> None:
        with _importing:
            self._library = library = _library()
        kind = library.BackendKind.CPU_ONLY if index is None else library.BackendKind.HYBRID_CPU_GPU
        self._decoder = library.Decoder(
            device_id=library.NVIMGCODEC_DEVICE_CPU_ONLY if index is None else index,
            max_num_cpu_threads=1,
            backends=[library.Backend(kind)],
            options=":fancy_upsampling=1",  # It then interpolates colour, as libjpeg does.
        )
        self._parameters = library.DecodeParams(apply_exif_orientation=False)
        self._lock = threading.Lock()

    def decode(self, file: bytes, size: Pair, pixels: Any, stream: int = 0) -> bool:
        """Queues the stored RGB pixels into an array. False if the library does not take the file.

        `pixels` has NumPy's array interface, or on a GPU, CUDA's.
        """
        library = self._library
        with self._lock, contextlib.suppress(RuntimeError, ValueError):
            # An array, because the library also takes bytes as the name of a file.
            code = library.CodeStream(np.frombuffer(file, np.uint8))
            # A crafted file can show the library another header than it showed Pillow.
            if (code.codec_name, code.height, code.width) == ("jpeg", *size):
                image, parameters = library.as_image(pixels, stream), self._parameters
                done = self._decoder.decode(
                    code, image=image, params=parameters, cuda_stream=stream
                )
                return done is not None
        return False


@functools.cache
def _library() -> Any:
    """Imports the library. It loads every codec in a folder, so give it one with only JPEG's."""
    if (package := folder()) is None:
        raise DeviceUnavailableError("nvImageCodec is not installed")
    with contextlib.suppress(ImportError, DeviceUnavailableError):  # The CPU back end needs none.
        from opwire_kernels.devices.cuda import installation

        installation.library("nvjpeg")
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")  # Or bad files would fill the log.
    with tempfile.TemporaryDirectory() as shown:
        for pattern in _JPEG_EXTENSIONS:
            for extension in package.glob(f"extensions/{pattern}"):
                Path(shown, extension.name).symlink_to(extension)
        os.environ["NVIMGCODEC_EXTENSIONS_PATH"] = shown
        try:
            return importlib.import_module(_PACKAGE)
        finally:
            del os.environ["NVIMGCODEC_EXTENSIONS_PATH"]
