"""Reads what an untrusted file says about itself, without decoding its pixels.

Pillow reads the headers. Its three readers are named one by one, because `Image.open` would try
dozens more.
"""

import contextlib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from opwire_kernels.checks import Pair
from opwire_kernels.ops.images.spec import LONGEST_SIDES

_SIGNATURES = {
    name: re.compile(pattern, re.DOTALL)
    for name, pattern in {
        "JPEG": rb"\xff\xd8\xff",
        "PNG": rb"\x89PNG\r\n\x1a\n",
        "WebP": rb"RIFF....WEBP",
        # The rest are only for naming what is refused.
        "GIF": rb"GIF8[79]a",
        "BMP": rb"BM",
        "TIFF": rb"II[*+]\0|MM\0[*+]",
        "AVIF": rb"....ftypavi[fs]",
        "HEIC": rb"....ftyp(he[iv][cxms]|m[is]f1)",
        "MP4 or QuickTime": rb"....ftyp",
        "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
        "JPEG 2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
        "ICO": rb"\0\0\x01\0",
        "PSD": rb"8BPS",
        "PNM": rb"P[1-7]\s",
        "PDF": rb"%PDF",
        "PostScript": rb"%!PS",
        "SVG, HTML or XML": rb"\s{0,16}<[!?a-zA-Z]",
    }.items()
}
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
# Each scan of a JPEG costs a pass over the whole image, yet may take only a dozen bytes of the
# file. Real files have about ten.
_MOST_SCANS = 100
# These limit the reads of one file. Pillow parses each part in Python and keeps it, and real files
# have few parts, or large ones.
_FREE_READS, _BYTES_PER_READ = 10_000, 256
_MOST_EXIF_READS = 2000
_SKIPPED_CHUNKS = b"iCCP", b"iTXt", b"tEXt", b"zTXt"


class BadFileError(Exception):
    """Its text is written to follow the file's name, as in "is empty"."""


@dataclass(frozen=True)
class Header:
    format: str
    stored_size: Pair
    orientation: int  # EXIF's, from 1 to 8.
    mode: str  # Pillow's name for the pixel format, such as "RGB".
    decoder_bytes: int  # What the codec holds, beside the pixels that it hands over.
    length: int  # How much of the file the codec may be given.
    baseline: bool  # A JPEG file of one scan, in grey or YCbCr.

    @property
    def size(self) -> Pair:
        """The (height, width) of the upright image."""
        height, width = self.stored_size
        return (width, height) if self.orientation > 4 else (height, width)

    @property
    def pixels(self) -> int:
        return self.stored_size[0] * self.stored_size[1]


class _Opened(NamedTuple):
    image: ImageFile.ImageFile
    decoder_bytes: int
    length: int
    baseline: bool = False


class Reader(io.BytesIO):
    """A file that allows only so many reads, so that a million tiny parts cannot stall a parser."""

    def __init__(self, file: bytes, reads: int | None = None) -> None:
        super().__init__(file)
        self._reads_left = reads or _FREE_READS + len(file) // _BYTES_PER_READ

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise BadFileError("is damaged: it is made of too many tiny parts")
        return super().read(size)


class _ExifReader(Reader):
    def read(self, size: int | None = -1, /) -> bytes:
        found = super().read(size)
        if len(found) < (size or 0):  # Pillow would print a warning.
            raise EOFError
        return found


class JpegFile(JpegImagePlugin.JpegImageFile):
    def getexif(self) -> Image.Exif:
        """Skips EXIF, which Pillow would parse in full on opening, only for the resolution."""
        return Image.Exif()


class _PngStream(PngImagePlugin.PngStream):
    def call(self, cid: bytes, pos: int, length: int) -> bytes:
        assert self.fp is not None
        return self.fp.read(length) if cid in _SKIPPED_CHUNKS else super().call(cid, pos, length)


class PngFile(PngImagePlugin.PngImageFile):
    """Skips text and colour profiles. Pillow would inflate them, and refuse a large one."""

    def __setattr__(self, name: str, value: object) -> None:
        if type(value) is PngImagePlugin.PngStream:  # Swap it before Pillow reads from it.
            value.__class__ = _PngStream
        super().__setattr__(name, value)


@contextlib.contextmanager
def blaming_the_file() -> Iterator[None]:
    """Turns whatever a parser raises on a damaged file into BadFileError."""
    try:
        yield
    except (BadFileError, MemoryError):
        raise
    except Exception as error:
        why = (str(error) or type(error).__name__).encode("ascii", "replace").decode()[:80]
        if re.search("truncated|premature end", why, re.IGNORECASE):
            raise BadFileError("is cut short") from None
        raise BadFileError(f"is damaged or cut short ({why!r})") from None


def read_header(file: bytes, pixel_limit: int) -> Header:
    """Raises BadFileError."""
    if not file:
        raise BadFileError("is empty")
    name = next((name for name, start in _SIGNATURES.items() if start.match(file)), None)
    if name not in _OPENERS:
        kind = f"in {name} format" if name else "of no known image format"
        raise BadFileError(f"is {kind}; it must be JPEG, PNG or WebP")
    with blaming_the_file():
        if name == "WebP" and (declared := _webp_size(file)):  # Opening it makes two canvases.
            _check_size(*declared, pixel_limit)
        image, decoder_bytes, length, baseline = _OPENERS[name](file)
    width, height = image.size
    _check_size(width, height, pixel_limit)
    orientation = _orientation(image)
    return Header(name, (height, width), orientation, image.mode, decoder_bytes, length, baseline)


def _check_size(width: int, height: int, pixel_limit: int) -> None:
    if height * width > pixel_limit:
        raise BadFileError(f"has {width}x{height} pixels; --pixel-limit is {pixel_limit}")
    if max(height, width) > LONGEST_SIDES["png"]:
        raise BadFileError(f"has {width}x{height} pixels; a side may have {LONGEST_SIDES['png']}")


def _webp_size(file: bytes) -> Pair | None:
    """The declared size, or None if this Pillow lacks the private function that reads it."""
    read_size = getattr(WebPImagePlugin, "_get_size", None)
    return read_size(file) if read_size else None


def _open_jpeg(file: bytes) -> _Opened:
    reader = Reader(file)
    image = JpegFile(reader)
    start = reader.tell()  # Where the first scan's data begins.
    if file.rfind(_END_OF_IMAGE, start) < 0:
        raise BadFileError("is cut short")
    rows, length = 256 * image.width, len(file)
    # A scan's header takes 8 bytes, and 2 for each component that the scan has.
    has_every_component = file.startswith(_START_OF_SCAN, start - 8 - 2 * image.layers)
    if has_every_component and "progressive" not in image.info:
        return _Opened(image, rows, length, baseline=image.mode == "L" or _is_ycbcr(image))
    if file.count(_START_OF_SCAN, start) > _MOST_SCANS:
        # What follows the image, such as a phone's video, may only look like scans.
        length = file.find(_END_OF_IMAGE, start) + len(_END_OF_IMAGE)
    if file.count(_START_OF_SCAN, start, length) > _MOST_SCANS:
        raise BadFileError(f"has over {_MOST_SCANS} scans")
    # Between scans, the codec keeps 2 bytes for each sample of the whole image.
    samples = [across * down for _, across, down, _ in image.layer]
    padded = (image.width + 32) * (image.height + 32)
    return _Opened(image, rows + 2 * padded * sum(samples) // max(samples), length)


def _is_ycbcr(image: JpegFile) -> bool:
    """True for three components, unless Adobe's marker or their names say that they are RGB."""
    names = bytes(layer[0] for layer in image.layer)
    return image.mode == "RGB" and image.info.get("adobe_transform") != 0 and names != b"RGB"


def _open_png(file: bytes) -> _Opened:
    image = PngFile(Reader(file))
    image.verify()  # Decoding does not look at the pixels' checksums.
    copies = 4 if image.is_animated else 1
    return _Opened(image, 4 * copies * (image.width + 2) * (image.height + 4), len(file))


def _open_webp(file: bytes) -> _Opened:
    try:
        image = WebPImagePlugin.WebPImageFile(Reader(file))
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise BadFileError(f"has over {most} pixels, the most for WebP") from None
    # libwebp has two canvases and its own working copy, and Pillow makes two more.
    return _Opened(image, 5 * 4 * image.width * image.height + 2 * len(file), len(file))


_OPENERS = {"JPEG": _open_jpeg, "PNG": _open_png, "WebP": _open_webp}


def _orientation(image: ImageFile.ImageFile) -> int:
    """The EXIF orientation, or 1. As in a viewer, damaged EXIF data does not fail the file."""
    exif = image.info.get("exif")
    if not isinstance(exif, bytes):
        return 1
    exif = exif.removeprefix(b"Exif\0\0").removeprefix(b"Exif\0\0")
    orientation = 1
    with contextlib.suppress(Exception):
        tags, reader = ImageFileDirectory_v2(exif[:8]), _ExifReader(exif, _MOST_EXIF_READS)
        reader.seek(tags.next)
        with contextlib.suppress(EOFError, BadFileError):
            tags.load(reader)
        orientation = int(tags[ExifTags.Base.Orientation])
    return orientation if 1 <= orientation <= 8 else 1
