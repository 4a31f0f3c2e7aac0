"""`pad` and `resize`. Both are linear, so their gradients need no input and have gradients too."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from opwire._client import Client
from opwire._errors import InvalidArgument
from opwire._operators import Layout, PadMode, PadWidths, Pair, ResizeMode
from opwire._wire.tensors import Array
from opwire.torch._arguments import check_client, check_tensors, frozen, to_array, to_tensor
from opwire.torch._compiler import not_compiled


@not_compiled
def pad(
    x: Tensor, pad_width: PadWidths, *, mode: PadMode = "constant", value: float = 0, client: Client
) -> Tensor:
    """Adds a border. `pad_width` has a (front, back) for every axis, the first axis first."""
    check_client("pad", client)
    check_tensors("pad", x=x)
    if isinstance(value, Tensor) and value.requires_grad:
        raise InvalidArgument("pad: value requires a gradient; it must be a plain number")
    shared = {"pad_width": frozen(pad_width), "mode": mode}
    calls = _Calls(
        forward=partial(client.pad, **shared, value=frozen(value)),
        backward=partial(client.pad_backward, **shared),
        double_backward=partial(client.pad, **shared),
    )
    return cast(Tensor, _Linear.apply(x, calls))


@not_compiled
def resize(
    x: Tensor,
    size: Pair,
    *,
    mode: ResizeMode = "linear",
    layout: Layout = "NCHW",
    align_corners: bool = False,
    antialias: bool = False,
    client: Client,
) -> Tensor:
    """Resamples a batch of images to `size`."""
    check_client("resize", client)
    check_tensors("resize", x=x)
    shared: dict[str, Any] = {
        "mode": mode,
        "layout": layout,
        "align_corners": align_corners,
        "antialias": antialias,
    }
    forward = partial(client.resize, size=frozen(size), **shared)
    backward = partial(client.resize_backward, input_size=_image_size(x, layout), **shared)
    return cast(Tensor, _Linear.apply(x, _Calls(forward, backward, double_backward=forward)))


def _image_size(x: Tensor, layout: Layout) -> torch.Size:
    match layout:
        case "NHWC":
            return x.shape[1:3]
        case "NHWCD4":
            return x.shape[1:4:2]
    return x.shape[2:4]


class _Calls(NamedTuple):
    forward: Callable[[Array], Array]
    backward: Callable[[Array], Array]
    double_backward: Callable[[Array], Array]  # `forward` without its constant term.


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, calls: _Calls) -> Tensor:
        ctx.calls = calls
        return to_tensor(calls.forward(to_array(x)))

    @staticmethod
    @not_compiled
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        _, backward, double_backward = ctx.calls
        return _Linear.apply(grad, _Calls(backward, double_backward, backward)), None
