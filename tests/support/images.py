"""Image files for tests, and what other libraries make of them."""

import functools
import io
import struct
import zlib

import numpy as np
from PIL import ExifTags, Image, ImageOps

from opwire import _files
from opwire_kernels.ops.images.reference import join
from tests.support.backends import reference


def picture(height, width, channels=3, seed=0):
    """Soft shapes, unlike itself when turned, shifted or with its channels swapped."""
    knots = np.random.default_rng(seed).integers(30, 226, (channels, 6, 7), np.uint8)
    planes = [Image.fromarray(plane).resize((width, height), Image.BICUBIC) for plane in knots]
    return np.dstack(planes)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


@functools.cache
def photograph(name="astronaut"):
    from skimage import data

    return getattr(data, name)()


def file_of(pixels, kind="png", orientation=None, **options):
    if not isinstance(pixels, Image.Image):
        pixels = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = orientation
    file = io.BytesIO()
    pixels.save(file, kind, **options)
    return file.getvalue()


def viewed(file, mode="RGB"):
    """What Pillow shows."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    return np.atleast_3d(np.asarray(image.convert(mode)))


def mean_error(result, expected):
    assert result.shape == expected.shape
    return np.abs(result.astype(int) - expected).mean()


def resized(pixels, size, mode="linear"):
    antialias = mode in ("linear", "cubic")
    call = {"size": size, "mode": mode, "layout": "NHWC", "antialias": antialias}
    return reference("resize", x=pixels[None], **call)[0]


def png_chunk(kind, content):
    checksum = struct.pack(">I", zlib.crc32(kind + content))
    return struct.pack(">I", len(content)) + kind + content + checksum


def claiming_size(png, height, width):
    """The same file under a header that declares another size."""
    return png[:8] + png_chunk(b"IHDR", struct.pack(">II", width, height) + png[24:29]) + png[33:]


def tensors_of(files):
    return dict(zip(("data", "lengths"), join(list(files)), strict=True))


def method_arguments(arguments):
    """From an operator's arguments to its client method's, which takes `files`."""
    if "lengths" not in arguments:
        return arguments
    rest = {name: value for name, value in arguments.items() if name not in ("data", "lengths")}
    return {"files": _files.split(arguments["data"], arguments["lengths"]), **rest}


def operator_results(results):
    """From what a client method returns to the operator's tensors."""
    return join(results) if isinstance(results, list) else results
