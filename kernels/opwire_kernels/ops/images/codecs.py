"""Converts between files and pixels, with the codec libraries.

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
# libjpeg's warnings that mean it had to invent pixels. Good files from cameras often cause others.
_LOST_PIXELS = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
# Pillow scales 2- and 4-bit grey pixels by these factors, but not the transparent grey value.
_GREY_KEY_SCALES = {"L;2": 85, "L;4": 17}
_MARKS = 91, 166


class UnusualJpegError(Exception):
    """libjpeg-turbo's simple interface refuses the file, though a viewer may show it."""


def is_plain_jpeg(header: Header) -> bool:
    return header.format == "JPEG" and header.mode != "CMYK"


def decode_plain_jpeg(file: bytes, header: Header, channels: int, shrink: int) -> Array:
    """Decodes the stored (not yet upright) pixels, shrunk by a factor of 1, 2, 4 or 8."""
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
    """Decodes the stored pixels of any file that `read_header` accepts. Raises BadFileError."""
    with blaming_the_file():
        if header.format == "PNG":
            return _decode_png(file, channels)
        opener = JpegFile if header.format == "JPEG" else WebPImagePlugin.WebPImageFile
        return _to_array(opener(Reader(file)), channels)


def memory(header: Header, channels: int, shrink: int | None) -> int:
    """The bytes that `decode_plain_jpeg` needs, or that `decode` needs if `shrink` is None."""
    height, width = (ceil_div(length, shrink or 1) for length in header.stored_size)
    between = 3 if channels == 1 else 0
    if shrink is None:  # For other formats, `decoder_bytes` already counts Pillow's image.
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
    """Cuts an image into strips of rows, since Pillow makes several copies of what it converts."""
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
    """Detects data that ends early, which Pillow ignores, by marking the corner before decoding."""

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
        """The last four pixels, since an interlaced file may end with the odd rows or columns."""
        columns, rows = (range(max(length - 2, 0), length) for length in self.size)
        return [(x, y) for x in columns for y in rows]


def _decode_png(file: bytes, channels: int) -> Array:
    image = _MarkedPngFile(file, _MARKS[0])
    # The real pixels may have the mark's colour, so try another.
    if suspects := image.marks_left():
        image = _MarkedPngFile(file, _MARKS[1])
        if suspects & image.marks_left():
            raise BadFileError("is cut short")
    # The default image is only for viewers that cannot animate, so take the first frame.
    if image.default_image and image.is_animated:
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
    """Makes one 16-bit RGB colour transparent.

    Pillow keeps only the high bytes. Decoding again with the wrong byte order gives the low ones.
    """
    low = PngFile(Reader(file))
    low.tile = [low.tile[0]._replace(args="RGB;16L")]
    for rows in _strips(low.height, low.width):
        strip = np.asarray(low.crop((0, rows.start, low.width, rows.stop)))
        matches = (pixels[rows, :, :3] == hidden >> 8) & (strip == hidden & 255)
        pixels[rows, :, 3][matches.all(axis=2)] = 0
    return pixels
