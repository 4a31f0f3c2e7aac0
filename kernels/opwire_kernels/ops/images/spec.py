"""Rules and result shapes of the operators on image files.

Files travel as two tensors: `data` has their bytes, one file after another, and `lengths` has how
many belong to each.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opwire_kernels import checks
from opwire_kernels.checks import Pair, PairLike
from opwire_kernels.errors import RejectedError
from opwire_kernels.operators import Problem
from opwire_kernels.ops.resize.spec import MODES
from opwire_kernels.tensors import (
    ALL_DTYPES,
    BOOL,
    INT32,
    INT64,
    UINT8,
    Array,
    TensorSpec,
    round_up,
)
from opwire_kernels.tolerance import EXACT, Tolerance

CHANNELS = (1, 3, 4)
FITS = ("cover", "contain", "stretch")
LONGEST_SIDES = {"jpeg": 65_500, "png": 1_000_000, "webp": 16_383}

# Estimates, in multiply-adds that take as long. Planning cannot see how many pixels a file has.
_WORK_PER_FILE, _WORK_PER_FILE_BYTE, _WORK_PER_ENCODED_BYTE = 1 << 20, 128, 256
_BLOCK = 16  # JPEG and WebP store whole blocks of this side.
_HEADER_BYTES = 2048
REFERENCE_PIXELS = 1 << 19  # The most pixels in a file that the reference decodes.


@dataclass(frozen=True)
class MeanTolerance(Tolerance):
    """Bounds each image's mean error, since JPEG decoders differ in single pixels."""

    def mismatch(self, result: Array, expected: Array) -> str | None:
        if (result.shape, result.dtype) != (expected.shape, expected.dtype):
            return super().mismatch(result, expected)
        for number, (image, wanted) in enumerate(zip(result, expected, strict=True)):
            if (error := np.abs(image.astype(np.int16) - wanted).mean()) >= self.absolute:
                return f"image {number} is off by {error:.2f} on average"
        return None


DECODED = MeanTolerance(absolute=1.5)


@dataclass(frozen=True)
class Framing:
    """How each image is fitted into the batch."""

    size: Pair
    fit: str
    mode: str
    fill: tuple[int, ...]  # One for each channel.

    @property
    def channels(self) -> int:
        return len(self.fill)


@dataclass(frozen=True)
class Decode(Problem):
    count: int
    data_bytes: int
    framing: Framing

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (TensorSpec((self.count, *self.framing.size, self.framing.channels), UINT8),)

    @property
    def work(self) -> int:
        files = self.count * _WORK_PER_FILE + self.data_bytes * _WORK_PER_FILE_BYTE
        return files + self.outputs[0].size

    @property
    def tolerance(self) -> Tolerance:
        return DECODED

    @property
    def reference_extra_bytes(self) -> int:
        return 384 * REFERENCE_PIXELS  # A dozen float64 for each of four channels.


@dataclass(frozen=True)
class Sizes(Problem):
    count: int
    data_bytes: int

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (TensorSpec((self.count, 2), INT32),)

    @property
    def work(self) -> int:
        return self.count * _WORK_PER_FILE + self.data_bytes

    @property
    def tolerance(self) -> Tolerance:
        return EXACT


@dataclass(frozen=True)
class Encode(Problem):
    x: TensorSpec
    format: str
    quality: int

    @property
    def file_bytes(self) -> int:
        """An upper bound on the size of one file, even for an image of noise."""
        _, height, width, channels = self.x.shape
        if self.format == "png":  # A row has a byte in front, and deflate may add an eighth.
            return height * (width * channels + 1) * 5 // 4 + _HEADER_BYTES
        pixels = round_up(height, _BLOCK) * round_up(width, _BLOCK)
        return pixels * max(channels, 2) + _HEADER_BYTES

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        count = self.x.shape[0]
        return TensorSpec(count * self.file_bytes, UINT8), TensorSpec(count, INT64)

    @property
    def bounded_outputs(self) -> frozenset[int]:
        return frozenset({0})

    @property
    def work(self) -> int:
        return self.x.shape[0] * _WORK_PER_FILE + self.x.size * _WORK_PER_ENCODED_BYTE

    @property
    def tolerance(self) -> Tolerance:
        return EXACT


def check_decode(
    data: TensorSpec,
    lengths: TensorSpec,
    boxes: TensorSpec | None,
    *,
    size: PairLike,
    fit: str = "cover",
    mode: str = "linear",
    fill: float | Sequence[float] = 0,
    channels: int = 3,
) -> Decode:
    count = check_sizes(data, lengths).count
    if boxes is not None and (count or boxes.size):  # A list of no boxes has the shape (0,).
        checks.require_dtype("boxes", boxes, [dtype for dtype in ALL_DTYPES if dtype != BOOL])
        checks.require_shape("boxes", boxes, (count, 4), "a (left, top, right, bottom) per file")
    checks.require_choice("fit", fit, FITS)
    checks.require_choice("mode", mode, MODES)
    if channels not in CHANNELS:
        raise RejectedError(f"channels is {channels}; it must be {checks.either(CHANNELS)}")
    framing = Framing(checks.pair("size", size, minimum=1), fit, mode, _check_fill(fill, channels))
    return Decode(count, data.size, framing)


def check_sizes(data: TensorSpec, lengths: TensorSpec) -> Sizes:
    checks.require_dtype("data", data, [UINT8])
    checks.require_axes("data", data, ["bytes"])
    checks.require_dtype("lengths", lengths, [INT32, INT64])
    checks.require_axes("lengths", lengths, ["files"])
    return Sizes(lengths.size, data.size)


def check_encode(x: TensorSpec, *, format: str = "jpeg", quality: int = 90) -> Encode:  # noqa: A002
    checks.require_choice("format", format, list(LONGEST_SIDES))
    if x.dtype != UINT8:
        raise RejectedError(
            f"x has dtype {x.dtype}; it must be uint8. For values from 0 to 1, "
            "pass cast(x, 'uint8', scale=255)"
        )
    allowed = CHANNELS[:2] if format == "jpeg" else CHANNELS
    if x.rank != 4 or x.shape[3] not in allowed:
        raise RejectedError(
            f"x has shape {x.shape}; for {format} it must be [N, H, W, C] with "
            f"{checks.either(allowed)} channels{_shape_advice(x)}"
        )
    checks.require_filled("x", x.shape)
    if max(x.shape[1:3]) > LONGEST_SIDES[format]:
        raise RejectedError(
            f"x has shape {x.shape}; a side of a {format} file is at most {LONGEST_SIDES[format]}"
        )
    if not 1 <= quality <= 100:
        raise RejectedError(f"quality is {quality}; it must be 1 to 100")
    return Encode(x, format, quality)


def _check_fill(fill: float | Sequence[float], channels: int) -> tuple[int, ...]:
    values = tuple(fill) if isinstance(fill, Sequence) else (fill,) * channels
    if len(values) != channels:
        raise RejectedError(f"fill has {len(values)} values; channels is {channels}")
    if not all(0 <= value <= 255 and value == int(value) for value in values):
        raise RejectedError(f"fill is {fill}; it must have whole numbers from 0 to 255")
    return tuple(map(int, values))


def _shape_advice(x: TensorSpec) -> str:
    if x.rank == 2:
        return ". For one grey image, pass x[None, :, :, None]"
    if x.rank == 3 and x.shape[2] in CHANNELS:
        return ". For one image, add the batch axis: x[None]"
    if x.rank == 3:
        return ". For grey images or label maps, add the channel axis: x[..., None]"
    if x.rank == 4 and x.shape[3] == 4:
        return ". To keep alpha, pass format='png' or 'webp'"
    if x.rank == 4 and x.shape[1] in CHANNELS:
        return ". For [N, C, H, W], pass relayout(x, 'NCHW', 'NHWC')"
    return ""
