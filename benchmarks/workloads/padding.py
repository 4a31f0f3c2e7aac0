"""A border around each image, against torch."""

import functools
from collections.abc import Callable

import torch
from torch.nn.functional import pad

from benchmarks.workloads import resize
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
from opwire_kernels.tensors import DType, Shape

MODES = ("constant", "replicate", "reflect")

_BORDER = 3  # As before a 7x7 filter. It leaves the rows unaligned, which is the hard case.
_PLANE_WIDTHS = ((0, 0), (0, 0), (_BORDER, _BORDER), (_BORDER, _BORDER))
_FRAME_WIDTHS = ((0, 0), (_BORDER, _BORDER), (_BORDER, _BORDER), (0, 0))
_TORCH_WIDTHS = (_BORDER,) * 4
_TORCH_GRADIENTS: dict[str, Callable[..., torch.Tensor]] = {
    "constant": lambda grad, x, widths: pad(grad, [-width for width in widths]),
    "replicate": torch.ops.aten.replication_pad2d_backward.default,
    "reflect": torch.ops.aten.reflection_pad2d_backward.default,
}


def pad_planes(shape: Shape, dtype: DType, mode: str, device: str) -> Workload:
    x = noise(shape, dtype)
    step = functools.partial(pad, resident(x, device), _TORCH_WIDTHS, mode)
    call = Call("pad", {"x": x, "pad_width": _PLANE_WIDTHS, "mode": mode})
    return Workload([call], [Way("torch", [step])])


def pad_frames(shape: Shape, mode: str, device: str) -> Workload:
    x = resize.frames(shape)
    frames = resident(x, device)
    as_images = functools.partial(pad, channels_first(frames), _TORCH_WIDTHS, mode)
    as_volumes = functools.partial(pad, frames, (0, 0, *_TORCH_WIDTHS), mode)
    call = Call("pad", {"x": x, "pad_width": _FRAME_WIDTHS, "mode": mode})
    return Workload([call], [Way("torch", [as_images], channels_last), Way("torch", [as_volumes])])


def gradient(shape: Shape, dtype: DType, mode: str, device: str) -> Workload:
    batch, channels, height, width = shape
    grad = noise((batch, channels, height + 2 * _BORDER, width + 2 * _BORDER), dtype)
    their_grad = resident(grad, device)
    x = their_grad.new_empty(shape)  # torch reads only its shape.
    step = functools.partial(_TORCH_GRADIENTS[mode], their_grad, x, _TORCH_WIDTHS)
    call = Call("pad_backward", {"grad": grad, "pad_width": _PLANE_WIDTHS, "mode": mode})
    return Workload([call], [Way("torch", [step])], SUM_TOLERANCE[dtype])
