"""Small calls that reach every codec, and every resize kernel behind them."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from opwire_kernels.ops.images.reference import join
from opwire_kernels.ops.images.spec import LONGEST_SIDES
from opwire_kernels.tensors import Array


def waves(height: int, width: int) -> Array:
    """A smooth test image that changes if it is turned, or if its channels are swapped."""
    rows, columns, channels = np.ogrid[:height, :width, :3]
    phases = rows / (7 + 2 * channels) + columns / (13 - 3 * channels) + channels
    return np.asarray(128 + 90 * np.sin(phases), np.uint8)


def file_of(pixels: Array, kind: str, orientation: int = 1, **options: Any) -> bytes:
    file, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(file, kind, exif=exif, **options)
    return file.getvalue()


def _files() -> dict[str, Any]:
    pixels = waves(45, 70)
    contents = [
        *(file_of(pixels, kind) for kind in LONGEST_SIDES),
        file_of(pixels, "jpeg", orientation=7, progressive=True, subsampling=0),
        file_of(pixels[:, :, 0], "jpeg", orientation=2),
        file_of(waves(700, 9), "jpeg"),  # Stretched, it shrinks too much for the tiled resize.
    ]
    return dict(zip(("data", "lengths"), join(contents), strict=True))


def decode() -> Iterator[dict[str, Any]]:
    boxes = np.tile([0.1, 0.2, 0.9, 1], (6, 1))
    yield {**_files(), "boxes": boxes, "size": (6, 8), "fit": "stretch"}
    yield {**_files(), "size": (20, 9), "mode": "nearest"}
    yield {**_files(), "size": (45, 70), "fit": "contain", "fill": 7}


def sizes() -> Iterator[dict[str, Any]]:
    yield _files()


def encode() -> Iterator[dict[str, Any]]:
    for kind in LONGEST_SIDES:
        yield {"x": np.stack([waves(9, 20), 255 - waves(9, 20)]), "format": kind}
