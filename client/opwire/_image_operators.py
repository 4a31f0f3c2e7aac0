"""The methods for image files. docs/operators/images.md has the full rules."""

from collections.abc import Iterable, Sequence
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from opwire._applying import Applying, Input, Result
from opwire._files import ENCODER, File, Files, FilesTensor

ResizeMode: TypeAlias = Literal[
    "nearest", "nearest-exact", "linear", "bilinear", "cubic", "bicubic", "lanczos4", "area"
]

Encoded = TypeVar("Encoded")


class ImageOperators(Applying[Input, Result], Generic[Input, Result, Encoded]):
    def decode_images(
        self,
        files: Iterable[File],
        size: int | Sequence[int],
        *,
        fit: Literal["cover", "contain", "stretch"] = "cover",
        mode: ResizeMode = "linear",
        boxes: Input | None = None,
        fill: int | Sequence[int] = 0,
        channels: Literal[1, 3, 4] = 3,
    ) -> Result:
        """JPEG, PNG and WebP files of any sizes, as one upright uint8 batch, [N, H, W, channels].

        Args:
            files: Paths, which this process reads, or the files' bytes.
            size: (H, W), or one integer for both.
            fit: "cover" keeps the middle, "contain" adds a border, and "stretch" distorts.
            mode: As for `resize`. Label maps need a nearest mode.
            boxes: [N, 4]. The (left, top, right, bottom) to cut from each, as fractions of it.
            fill: The border's colour: a number, or one for each channel.
            channels: 1 is luma, 3 is RGB, and 4 is RGBA.
        """
        inputs = _tensors("decode_images", files) | {"boxes": boxes}
        return self._one(
            "decode_images", inputs, size=size, fit=fit, mode=mode, fill=fill, channels=channels
        )

    def image_sizes(self, files: Iterable[File]) -> Result:
        """The upright (height, width) of each file, as int32 [N, 2]. No pixel is decoded."""
        return self._one("image_sizes", _tensors("image_sizes", files))

    def encode_images(
        self,
        x: Input,
        *,
        format: Literal["jpeg", "jpg", "png", "webp"] = "jpeg",  # noqa: A002
        quality: int = 90,
    ) -> Encoded:
        """A file's bytes for each image of a uint8 batch, [N, H, W, C].

        In a graph, `run` returns the list. It cannot feed another node, or be kept.
        """
        name = format.lower().removeprefix(".") if isinstance(format, str) else format
        files: Encoded = self._apply(ENCODER, {"x": x}, {"format": name, "quality": quality}, 1)
        return files


def _tensors(operator: str, files: Iterable[File]) -> dict[str, Any]:
    batch = Files(operator, files)
    return {name: FilesTensor(batch, name) for name in ("data", "lengths")}
