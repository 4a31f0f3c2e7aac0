"""Between files and pixels, through the codec libraries.

simplejpeg (libjpeg-turbo) does ordinary JPEG files, since it is the quickest. Pillow does the rest.
"""

import io
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image, WebPImagePlugin

from opwire_kernels.ops.images.headers import (
    BadFileError,
    Header,
    JpegFile,
    PngFile,
    Reader,
    blaming_the_file,
)
from opwire_kernels.tensors import Array, ceil_div

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_STRIP_PIXELS = 1 << 16
# libjpeg's words for pixels that it had to make up. Cameras often earn its other complaints.
_LOST_PIXELS = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_GREY_KEY_SCALES = {"L;2": 85, "L;4": 17}  # Pillow scales such pixels, but not the one to hide.
_MARKS = 91, 166


class UnusualJpegError(Exception):
    """libjpeg-turbo's simple interface refuses the file, though a viewer may show it."""


def is_plain_jpeg(header: Header) -> bool:
    return header.format == "JPEG" and header.mode != "CMYK"


def decode_plain_jpeg(file: bytes, header: Header, channels: int, shrink: int) -> Array:
    """The stored pixels, made smaller by a factor of 1, 2, 4 or 8."""
    height, width = (ceil_div(length, shrink) for length in header.stored_size)
    colours = "RGBA" if channels == 4 else "GRAY" if (channels, header.mode) == (1, "L") else "RGB"
    least: dict[str, Any] = {"min_height": height, "min_width": width} if shrink > 1 else {}
    with blaming_the_file():
        try:
            pixels: Array = simplejpeg.decode_jpeg(file, colours, **least)
        except ValueError as error:
            if _LOST_PIXELS.search(str(error)):
                raise
            pixels = np.empty(0, np.uint8)
    if pixels.shape[:2] != (height, width):
        raise UnusualJpegError
    if pixels.shape[2] == channels:
        return pixels
    luma = np.empty((height, width, 1), np.uint8)
    for rows in _strips(height, width):
        luma[rows, :, 0] = np.asarray(Image.fromarray(pixels[rows]).convert("L"))
    return luma


def decode(file: bytes, header: Header, channels: int) -> Array:
    """The stored pixels of any file that `read_header` has passed. Raises BadFileError."""
    with blaming_the_file():
        if header.format == "PNG":
            return _decode_png(file, channels)
        opener = JpegFile if header.format == "JPEG" else WebPImagePlugin.WebPImageFile
        return _to_array(opener(Reader(file)), channels)


def memory(header: Header, channels: int, shrink: int | None) -> int:
    """Bytes for `decode_plain_jpeg`, or with no `shrink`, for `decode`."""
    height, width = (ceil_div(length, shrink or 1) for length in header.stored_size)
    between = 3 if channels == 1 else 0
    if shrink is None:  # Other formats have Pillow's image in `decoder_bytes`.
        between = 4 if header.format == "JPEG" or channels == 4 else 0
    strip = 32 * min(height * width, max(_STRIP_PIXELS, width))
    return header.decoder_bytes + height * width * (channels + between) + strip


def encode(pixels: Array, kind: str, quality: int) -> bytes:
    """`pixels` is a dense [H, W, C]."""
    grey = pixels.shape[2] == 1
    if kind == "jpeg":
        colours, subsampling = ("GRAY", "Gray") if grey else ("RGB", "420")
        return bytes(simplejpeg.encode_jpeg(pixels, quality, colours, subsampling, fastdct=False))
    file = io.BytesIO()
    options = {"quality": quality} if kind == "webp" else {"compress_level": 3}
    Image.fromarray(pixels[:, :, 0] if grey else pixels).save(file, kind, **options)
    return file.getvalue()


def _strips(height: int, width: int) -> Iterator[slice]:
    """Pillow copies an image several times on its way to an array. Strips keep those small."""
    rows = max(_STRIP_PIXELS // width, 1)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def _to_array(
    image: Image.Image,
    channels: int,
    prepare: Callable[[Image.Image], Image.Image] = lambda strip: strip,
) -> Array:
    pixels = np.empty((image.height, image.width, channels), np.uint8)
    for rows in _strips(image.height, image.width):
        strip = prepare(image.crop((0, rows.start, image.width, rows.stop)))
        pixels[rows] = np.atleast_3d(np.asarray(strip.convert(_MODES[channels])))
    return pixels


class _MarkedPngFile(PngFile):
    """Pillow says nothing if the data ends some rows early. A mark left in the corner shows it."""

    def __init__(self, file: bytes, mark: int) -> None:
        super().__init__(Reader(file))
        self.stored_mode = self.tile[0].args
        self._mark = mark

    def marks_left(self) -> set[tuple[int, int]]:
        self.load()
        return {place for place in self._corner() if self.im.getpixel(place) == self._marked}

    def load_prepare(self) -> None:
        super().load_prepare()
        if self.tell() == 0:
            for place in self._corner():
                self.im.putpixel(place, self._mark)
            self._marked = self.im.getpixel(self._corner()[0])

    def _corner(self) -> list[tuple[int, int]]:
        """Four pixels, since an interlaced file ends with the odd rows or columns."""
        columns, rows = (range(max(length - 2, 0), length) for length in self.size)
        return [(x, y) for x in columns for y in rows]


def _decode_png(file: bytes, channels: int) -> Array:
    image = _MarkedPngFile(file, _MARKS[0])
    if suspects := image.marks_left():  # They may just have the mark's colour.
        image = _MarkedPngFile(file, _MARKS[1])
        if suspects & image.marks_left():
            raise BadFileError("is cut short")
    if image.default_image and image.is_animated:  # That one is for viewers that cannot animate.
        image.seek(1)
    hidden = image.info.pop("transparency", None)  # One colour, or the alpha of a palette.
    if image.mode == "I;16":
        return _to_array(image, channels, lambda strip: _narrow_grey(np.asarray(strip), hidden))
    if hidden is None or channels < 4:
        return _to_array(image, channels)
    if image.stored_mode == "RGB;16B":
        return _hide_wide_colour(_to_array(image, 4), file, np.array(hidden))
    if image.stored_mode in _GREY_KEY_SCALES:
        hidden *= _GREY_KEY_SCALES[image.stored_mode]
    image.info["transparency"] = hidden
    return _to_array(image, channels)


def _narrow_grey(wide: Array, hidden: int | None) -> Image.Image:
    """Pillow would clip 16-bit grey, where it must be scaled."""
    grey = (wide.astype(np.uint32) + 128) // 257
    return Image.fromarray(np.dstack([grey, 255 * (wide != hidden)]).astype(np.uint8))


def _hide_wide_colour(pixels: Array, file: bytes, hidden: Array) -> Array:
    """Pillow keeps the high bytes of 16-bit colours. Told the wrong byte order, it has the low."""
    low = PngFile(Reader(file))
    low.tile = [low.tile[0]._replace(args="RGB;16L")]
    for rows in _strips(low.height, low.width):
        strip = np.asarray(low.crop((0, rows.start, low.width, rows.stop)))
        matches = (pixels[rows, :, :3] == hidden >> 8) & (strip == hidden & 255)
        pixels[rows, :, 3][matches.all(axis=2)] = 0
    return pixels
