"""Resize, against torch and, on the CPU, OpenCV."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate

from benchmarks.workloads.base import (
    SUM_TOLERANCE,
    Call,
    Way,
    Workload,
    channels_first,
    channels_last,
    noise,
    resident,
)
from opwire_kernels.tensors import Array, DType, Shape

TORCH_MODES = {
    "nearest": "nearest",
    "nearest-exact": "nearest-exact",
    "linear": "bilinear",
    "cubic": "bicubic",
}
MODES = (*TORCH_MODES, "lanczos4", "area")

_TORCH_GRADIENTS: dict[str, Callable[..., torch.Tensor]] = {
    "nearest": torch.ops.aten.upsample_nearest2d_backward.default,
    "linear": functools.partial(
        torch.ops.aten.upsample_bilinear2d_backward.default, align_corners=False
    ),
    "cubic": functools.partial(
        torch.ops.aten.upsample_bicubic2d_backward.default, align_corners=False
    ),
}
UPSAMPLING_MODES = tuple(_TORCH_GRADIENTS)


def shrink_frames(
    shape: Shape,
    size: tuple[int, int],
    mode: str,
    device: str,
    *,
    antialias: bool = False,
    opencv: bool = False,
) -> Workload:
    x = frames(shape)
    nearest = mode.startswith("nearest")
    if nearest:
        _even_out_ties(x, size, centred=mode == "nearest-exact")
    ways = _opencv_ways(x, size, mode) if opencv else []
    if mode in TORCH_MODES:
        ways += _torch_frame_ways(channels_first(resident(x, device)), size, mode, antialias)
    arguments = {"x": x, "size": size, "mode": mode, "layout": "NHWC", "antialias": antialias}
    # The peers blend uint8 with fixed-point weights.
    return Workload([Call("resize", arguments)], ways, 0 if nearest else 1)


def upsample(
    shape: Shape, dtype: DType, mode: str, device: str, *, opencv: bool = False
) -> Workload:
    x, size = noise(shape, dtype), _doubled(shape)
    step = functools.partial(interpolate, resident(x, device), size, mode=TORCH_MODES[mode])
    ways = [Way("torch", [step]), *(_opencv_ways(x, size, mode, planar=True) if opencv else [])]
    call = Call("resize", {"x": x, "size": size, "mode": mode})
    return Workload([call], ways, SUM_TOLERANCE[dtype])


def upsample_gradient(shape: Shape, dtype: DType, mode: str, device: str) -> Workload:
    size = _doubled(shape)
    grad = noise((*shape[:2], *size), dtype)
    step = functools.partial(_TORCH_GRADIENTS[mode], resident(grad, device), size, shape)
    call = Call("resize_backward", {"grad": grad, "input_size": shape[2:], "mode": mode})
    return Workload([call], [Way("torch", [step])], SUM_TOLERANCE[dtype])


def frames(shape: Shape) -> Array:
    """Noise of middling contrast, since torch clips cubic overshoot between the two axes."""
    return np.random.default_rng(shape).integers(64, 192, shape, np.uint8)


def _even_out_ties(x: Array, size: tuple[int, int], *, centred: bool) -> None:
    """Where an output lies just between two pixels the peers may take either: make them equal."""
    for axis, outputs in enumerate(size, start=1):
        lines = np.moveaxis(x, axis, 0)
        picked, remainder = np.divmod((2 * np.arange(outputs) + centred) * len(lines), 2 * outputs)
        ties = picked[(remainder == 0) & (picked > 0)]
        lines[ties - 1] = lines[ties]


def _doubled(shape: Shape) -> tuple[int, int]:
    return 2 * shape[2], 2 * shape[3]


def _torch_frame_ways(
    x: torch.Tensor, size: tuple[int, int], mode: str, antialias: bool
) -> list[Way]:
    resize = functools.partial(interpolate, size=size, mode=TORCH_MODES[mode], antialias=antialias)

    def through_floats() -> torch.Tensor:
        return resize(x.float()).round_().clamp_(0, 255).byte()

    # torch blends uint8 only on the CPU.
    direct = x.is_cpu or mode.startswith("nearest")
    return [
        Way("torch", [functools.partial(resize, x) if direct else through_floats], channels_last)
    ]


def _opencv_ways(x: Array, size: tuple[int, int], mode: str, *, planar: bool = False) -> list[Way]:
    """OpenCV takes one image at a time: in a loop on its own threads, or spread over a pool."""
    import cv2  # The GPU rows do without it.

    threads = torch.get_num_threads()
    cv2.setNumThreads(threads)
    interpolation = getattr(cv2, f"INTER_{mode.upper().replace('-', '_')}")
    images = x.reshape(-1, *x.shape[2:]) if planar else x
    shape = (*x.shape[:2], *size) if planar else (len(x), *size, x.shape[3])

    def resize_some(sources: Array, targets: Array) -> None:
        for source, target in zip(sources, targets, strict=True):
            cv2.resize(source, size[::-1], target, interpolation=interpolation)

    def resize_all(spread: Callable[..., Iterable[Any]], parts: int) -> Array:
        y = np.empty((len(images), *size, *images.shape[3:]), x.dtype)
        shares = [slice(part, None, parts) for part in range(parts)]
        list(spread(lambda share: resize_some(images[share], y[share]), shares))
        return y.reshape(shape)

    steps = [functools.partial(resize_all, map, 1)]
    if len(images) > 1:
        steps.append(functools.partial(resize_all, ThreadPoolExecutor(threads).map, threads))
    return [Way("OpenCV", [step]) for step in steps]
