"""Named workloads that several groups share. Their inputs are made only when they are run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from benchmarks.report import Target
from benchmarks.settings import Sizes, shape_name
from benchmarks.workloads import batch_conv, convert, one_hot, padding, resize
from benchmarks.workloads.base import Workload
from opwire_kernels.tensors import FLOAT16, FLOAT32, UINT8, DType, Shape


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[str], Workload]  # Takes the peers' torch device.
    targets: Mapping[str, Sequence[Target]] = field(default_factory=dict)  # By peer.

    def towards(self, targets: Mapping[str, Sequence[Target]]) -> Self:
        return replace(self, targets=targets)


def on_floats(
    name: str, workload: Callable[..., Workload], shape: Shape, dtype: DType, *options: str
) -> Case:
    title = ", ".join([name, *options, f"{dtype} {shape_name(shape)}"])
    return Case(title, partial(workload, shape, dtype, *options))


def shrinking(
    sizes: Sizes, frames: int, mode: str, *, antialias: bool = False, opencv: bool = False
) -> Case:
    shape, size = (frames, *sizes.frame), sizes.thumbnail
    how = f"{mode} with antialias" if antialias else mode
    return Case(
        f"resize, {how}, uint8 {shape_name(shape)} to {shape_name(size)}",
        partial(resize.shrink_frames, shape, size, mode, antialias=antialias, opencv=opencv),
    )


def frame_cases(sizes: Sizes, *, opencv: bool) -> Iterator[Case]:
    for mode in resize.MODES if opencv else resize.TORCH_MODES:
        yield shrinking(sizes, 1, mode, opencv=opencv)
    yield shrinking(sizes, 8, "linear", opencv=opencv)
    for mode in ("linear", "cubic"):
        yield shrinking(sizes, 1, mode, antialias=True)
    for mode in padding.MODES:
        shape = (1, *sizes.frame)
        name = f"pad, {mode}, uint8 {shape_name(shape)}"
        yield Case(name, partial(padding.pad_frames, shape, mode))


def forward_cases(sizes: Sizes, dtype: DType, *, opencv: bool) -> Iterator[Case]:
    upsample = partial(resize.upsample, opencv=opencv)
    for mode in resize.UPSAMPLING_MODES:
        yield on_floats("resize 2x", upsample, sizes.features, dtype, mode)
    for mode in padding.MODES:
        yield on_floats("pad", padding.pad_planes, sizes.features, dtype, mode)
    for shape in sizes.scores:
        yield on_floats("one-hot", one_hot.get, shape, dtype)
        yield on_floats("set one-hot", one_hot.put, shape, dtype)


def gradient_cases(sizes: Sizes, dtype: DType) -> Iterator[Case]:
    for mode in resize.UPSAMPLING_MODES:
        yield on_floats("resize 2x gradient", resize.upsample_gradient, sizes.features, dtype, mode)
    for mode in padding.MODES:
        yield on_floats("pad gradient", padding.gradient, sizes.features, dtype, mode)
    for shape in sizes.scores:
        yield on_floats("one-hot gradient", one_hot.gradient, shape, dtype)


def conversion_cases(sizes: Sizes) -> Iterator[Case]:
    height, width, colours = sizes.frame
    frame, planes, features = (1, *sizes.frame), (1, colours, height, width), sizes.features
    for shape, dtype, result in (
        (frame, UINT8, FLOAT32),
        (frame, FLOAT32, UINT8),
        (features, FLOAT32, FLOAT16),
        (features, FLOAT16, FLOAT32),
    ):
        name = f"cast to {result}, {dtype} {shape_name(shape)}"
        yield Case(name, partial(convert.cast, shape, dtype, result))
    for shape, dtype, source, target in (
        (frame, UINT8, "NHWC", "NCHW"),
        (planes, UINT8, "NCHW", "NHWC"),
        (features, UINT8, "NCHW", "NCHW4"),
        (features, UINT8, "NCHW", "NHWC"),
        (features, FLOAT32, "NCHW", "NHWC"),
    ):
        name = f"relayout, {source} to {target}, {dtype} {shape_name(shape)}"
        yield Case(name, partial(convert.relayout, shape, dtype, source, target))


def batch_conv_cases(sizes: Sizes, peer_dtype: DType) -> Iterator[Case]:
    for side in batch_conv.FILTER_SIDES:
        name = f"batch convolution, {side}x{side}, int8 {shape_name(sizes.batch_conv)}"
        yield Case(name, partial(batch_conv.quantised, sizes.batch_conv, side, peer_dtype))
