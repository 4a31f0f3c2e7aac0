"""`pad` and `resize`. Both are linear, so backward needs no input, and can be differentiated."""

from collections.abc import Collection, Sequence
from typing import Any

from torch import Tensor, ops

from opwire._client import Client
from opwire._errors import InvalidArgument
from opwire._image_operators import ResizeMode
from opwire._operators import Layout, PadMode, PadWidths, Pair
from opwire.torch import _arguments as arguments
from opwire.torch._arguments import check_client, check_tensors, converted, refuse
from opwire.torch._batching import as_one_batch, with_another_axis
from opwire.torch._clients import dispatch
from opwire.torch._library import Operator, Result, Shapes, Tensors, registered
from opwire.torch._tensors import empty, is_channels_last, to_array, to_tensor

# The rank, and the axes of the height and the width.
_LAYOUTS = {
    "NCHW": (4, 2, 3),
    "NHWC": (4, 1, 2),
    "NCHW4": (5, 2, 3),
    "NCHW44": (5, 2, 3),
    "NCHW88": (5, 2, 3),
    "NHWCD4": (5, 1, 3),
}


def pad(
    x: Tensor, pad_width: PadWidths, *, mode: PadMode = "constant", value: float = 0, client: Client
) -> Tensor:
    """Adds a border. `pad_width` has a (front, back) for every axis, the first axis first."""
    check_client("pad", client)
    check_tensors("pad", x=x)
    if isinstance(value, Tensor) and value.requires_grad:
        raise InvalidArgument("pad: value requires a gradient; it must be a plain number")
    return dispatch(
        ops.opwire.pad.default,
        x,
        converted("pad", "pad_width", pad_width, arguments.flat_pairs),
        converted("pad", "mode", mode, arguments.word),
        converted("pad", "value", value, arguments.number),
        is_channels_last(x),
        client=client,
    )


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
    return dispatch(
        ops.opwire.resize.default,
        x,
        converted("resize", "size", size, arguments.pair),
        converted("resize", "mode", mode, arguments.word),
        converted("resize", "layout", layout, arguments.word),
        converted("resize", "align_corners", align_corners, arguments.flag),
        converted("resize", "antialias", antialias, arguments.flag),
        layout == "NCHW" and is_channels_last(x),
        client=client,
    )


class _Padding(Operator):
    x: Tensor
    pad_width: Sequence[int]  # Flat: the first axis's front and back, then the second's.

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.pad_width[::2], self.pad_width[1::2], strict=True))

    def vmap(self, count: int, stacks: Tensors) -> Result:
        widths = [0, 0, *self.pad_width]
        return with_another_axis(self, count, stacks, pad_width=widths, channels_last=False)


@registered("pad")
class Pad(_Padding):
    x: Tensor
    pad_width: Sequence[int]
    mode: str
    value: float
    # The result's memory format. It is not read from `x`, whose strides a compiler may change.
    channels_last: bool
    client: str

    def compute(self, client: Client) -> Tensor:
        options: dict[str, Any] = {"mode": self.mode, "value": self.value}
        y = client.pad(to_array(self.x), self.pairs, **options)
        return to_tensor(y, self.x, self.channels_last)

    def fake(self) -> Tensor:
        if len(self.pairs) != self.x.dim() or any(width < 0 for width in self.pad_width):
            refuse("pad", "pad_width", self.pairs, f"{self.x.dim()} pairs of widths, 0 or more")
        shape = [n + sum(pair) for n, pair in zip(self.x.shape, self.pairs, strict=True)]
        return empty(shape, self.x, self.channels_last)

    def backward(self, grad: Tensor, shapes: Shapes, wanted: Collection[str]) -> Tensors:
        return {
            "x": PadBackward(grad, self.pad_width, self.mode, self.channels_last, self.client)()
        }

    def jvp(self, tangents: Tensors) -> Result:
        return self(x=tangents["x"], value=0)


@registered("pad_backward")
class PadBackward(_Padding):
    x: Tensor  # The gradient of the padded tensor.
    pad_width: Sequence[int]
    mode: str
    channels_last: bool
    client: str

    def compute(self, client: Client) -> Tensor:
        mode: Any = self.mode
        y = client.pad_backward(to_array(self.x), self.pairs, mode=mode)
        return to_tensor(y, self.x, self.channels_last)

    def fake(self) -> Tensor:
        shape = [n - sum(pair) for n, pair in zip(self.x.shape, self.pairs, strict=True)]
        return empty(shape, self.x, self.channels_last)

    def backward(self, grad: Tensor, shapes: Shapes, wanted: Collection[str]) -> Tensors:
        return {"x": Pad(grad, self.pad_width, self.mode, 0, self.channels_last, self.client)()}

    def jvp(self, tangents: Tensors) -> Result:
        return self(x=tangents["x"])


@registered("resize")
class Resize(Operator):
    x: Tensor
    size: Sequence[int]
    mode: str
    layout: str
    align_corners: bool
    antialias: bool
    channels_last: bool
    client: str

    @property
    def options(self) -> dict[str, Any]:
        names = "mode", "layout", "align_corners", "antialias"
        return {name: getattr(self, name) for name in names}

    def compute(self, client: Client) -> Tensor:
        y = client.resize(to_array(self.x), self.size, **self.options)
        return to_tensor(y, self.x, self.channels_last)

    def fake(self) -> Tensor:
        if self.layout not in _LAYOUTS:
            refuse("resize", "layout", self.layout, f"one of {', '.join(map(repr, _LAYOUTS))}")
        rank, height, width = _LAYOUTS[self.layout]
        if self.x.dim() != rank:
            refuse("resize", "x", self.x.shape, f"of rank {rank} for {self.layout}")
        if any(length < 1 for length in self.size):
            refuse("resize", "size", self.size, "1 or more")
        shape = list(self.x.shape)
        shape[height], shape[width] = self.size
        return empty(shape, self.x, self.channels_last)

    def vmap(self, count: int, stacks: Tensors) -> Result:
        return as_one_batch(self, count, stacks, ["x"])

    def backward(self, grad: Tensor, shapes: Shapes, wanted: Collection[str]) -> Tensors:
        other = Resize if isinstance(self, ResizeBackward) else ResizeBackward
        size = [shapes["x"][axis] for axis in _LAYOUTS[self.layout][1:]]
        return {"x": other(**vars(self))(x=grad, size=size)}

    def jvp(self, tangents: Tensors) -> Result:
        return self(x=tangents["x"])


@registered("resize_backward")
class ResizeBackward(Resize):
    """`x` is the gradient of the resized tensor, and `size` that of the original."""

    def compute(self, client: Client) -> Tensor:
        y = client.resize_backward(to_array(self.x), self.size, **self.options)
        return to_tensor(y, self.x, self.channels_last)
