"""JPEG files to measure with, and the ways to make a normalised batch of them."""

import functools
import io
from collections.abc import Callable, Sequence
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torchvision import transforms
from torchvision.transforms.v2 import functional

import opwire
from benchmarks.report import DisagreementError
from opwire_kernels.tensors import Array

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SHORT_SIDE, CROP = 256, 224

_MIDDLE = slice((SHORT_SIDE - CROP) // 2, (SHORT_SIDE + CROP) // 2)
_SOURCES = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png")
_GRAIN = 3  # Grey levels of a sensor's noise, without which an enlarged picture is too easy.


@functools.cache
def _jpeg(source: str, size: tuple[int, int]) -> bytes:
    with Image.open(str(package_files("skimage") / "data" / source)) as image:
        pixels = np.asarray(image.convert("RGB").resize(size[::-1], Image.BICUBIC))
    grain = np.random.default_rng(0).standard_normal((*size, 1), np.float32) * _GRAIN
    file = io.BytesIO()
    Image.fromarray(np.uint8(np.clip(pixels + grain, 0, 255))).save(file, "jpeg", quality=90)
    return file.getvalue()


def write(folder: Path, size: tuple[int, int], count: int) -> list[Path]:
    paths = [folder / f"{size[0]}x{size[1]}-{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(_jpeg(_SOURCES[number % len(_SOURCES)], size))
    return paths


def from_files(paths: Sequence[Path], graph: opwire.Graph, mode: str = "linear") -> opwire.Value:
    return _normalised(graph, graph.decode_images(paths, SHORT_SIDE, mode=mode))


def from_pixels(paths: Sequence[Path], graph: opwire.Graph) -> opwire.Value:
    """The caller decodes the files, which are all of one size."""
    pixels = np.stack([_rgb(path) for path in paths])
    height, width = _covering(pixels.shape[1:3])
    resized = graph.resize(pixels, (height, width), layout="NHWC", antialias=True)
    top, left = round((height - SHORT_SIDE) / 2), round((width - SHORT_SIDE) / 2)
    return _normalised(graph, resized[:, top : top + SHORT_SIDE, left : left + SHORT_SIDE])


def _normalised(graph: opwire.Graph, images: opwire.Value) -> opwire.Value:
    planes = graph.permute_dims(images[:, _MIDDLE, _MIDDLE], (0, 3, 1, 2))
    scaled = graph.cast(planes, "float32", scale=1 / 255)
    return (scaled - MEAN[:, None, None]) / STD[:, None, None]


def with_pillow(paths: Sequence[Path]) -> Array:
    steps = transforms.Resize(SHORT_SIDE), transforms.CenterCrop(CROP), transforms.ToTensor()
    transform = transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths]).numpy()


def with_torchvision(paths: Sequence[Path], device: str = "cpu") -> Any:
    """A tensor on the device."""
    files = [torchvision.io.read_file(str(path)) for path in paths]
    if device == "cpu":  # One by one, so that each is still in the cache for its resize.
        images = map(torchvision.io.decode_jpeg, files)
    else:
        images = torchvision.io.decode_jpeg(files, device=device)
    crops = [functional.center_crop(functional.resize(each, SHORT_SIDE), CROP) for each in images]
    scaled = functional.to_dtype(torch.stack(crops), scale=True)
    return functional.normalize(scaled, MEAN.tolist(), STD.tolist(), inplace=True)


def with_opencv(paths: Sequence[Path]) -> Array:
    import cv2  # The GPU rows do without it.

    batch = np.empty((len(paths), 3, CROP, CROP), np.float32)
    for planes, path in zip(batch, paths, strict=True):
        pixels = _rgb(path)
        height, width = _covering(pixels.shape[:2])
        resized = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
        top, left = round((height - CROP) / 2), round((width - CROP) / 2)
        planes[:] = resized[top : top + CROP, left : left + CROP].transpose(2, 0, 1)
        planes -= 255 * MEAN[:, None, None]
        planes *= 1 / (255 * STD[:, None, None])
    return batch


def require_alike(result: Array, peer: Callable[[], Any], name: str) -> None:
    """Within 1.5 grey levels on average, as `decode_images` promises."""
    theirs = torch.as_tensor(peer()).cpu().numpy()
    errors = np.abs(result - theirs).mean(axis=(1, 2, 3)) * 255 * STD.mean()
    if not errors.max() < 1.5:
        raise DisagreementError(f"opwire and {name} differ by {errors.max():.2f} grey levels")


def _rgb(path: Path) -> Array:
    import cv2

    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)


def _covering(size: Sequence[int]) -> list[int]:
    return [length * SHORT_SIDE // min(size) for length in size]
