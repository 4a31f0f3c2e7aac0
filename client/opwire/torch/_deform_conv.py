"""`deform_conv2d` and its gradients."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any, NoReturn

import torch
from torch import Tensor

from opwire._client import Client, Graph
from opwire._errors import InvalidArgument
from opwire._graph import Value
from opwire._operators import Pair
from opwire.torch import _saved as saved
from opwire.torch._arguments import check_client, check_tensors, converted, pair, refuse
from opwire.torch._batching import as_one_batch, one_by_one
from opwire.torch._clients import dispatch
from opwire.torch._library import Operator, Result, Shapes, Tensors, registered
from opwire.torch._tensors import empty, to_tensor

_DATA = ("input", "offset", "mask")  # In the order of `deform_conv2d_backward_data`'s results.
_GRADIENTS = (*_DATA, "weight")


def deform_conv2d(
    input: Tensor,  # noqa: A002 - torchvision's name
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    mask: Tensor | None = None,
    *,
    client: Client,
) -> Tensor:
    """Modulated deformable convolution, with the arguments of `torchvision.ops.deform_conv2d`."""
    tensors = {"input": input, "offset": offset, "weight": weight}
    for name, tensor in (("bias", bias), ("mask", mask)):
        if tensor is not None:
            tensors[name] = tensor
    check_client("deform_conv2d", client)
    check_tensors("deform_conv2d", **tensors)
    if torch.is_autocast_enabled("cpu"):
        tensors = {name: _widened(tensor) for name, tensor in tensors.items()}
    _check_one_dtype(tensors)
    y = dispatch(
        torch.ops.opwire.deform_conv2d.default,
        *[tensors.get(name) for name in ("input", "offset", "weight", "bias", "mask")],
        converted("deform_conv2d", "stride", stride, pair),
        converted("deform_conv2d", "padding", padding, pair),
        converted("deform_conv2d", "dilation", dilation, pair),
        client=client,
    )
    return y if y.dtype == input.dtype else y.to(input.dtype)


def _widened(tensor: Tensor) -> Tensor:
    """Under autocast, dtypes are mixed. Widen them all: 16 bits are too coarse for offsets."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _check_one_dtype(tensors: Mapping[str, Tensor]) -> None:
    """The server would refuse these too, but with advice for NumPy."""
    needed = tensors["input"].dtype
    for name, tensor in tensors.items():
        if tensor.dtype != needed:
            raise InvalidArgument(
                f"deform_conv2d: {name} has dtype {tensor.dtype}; it must be {needed}, as input "
                "is. Convert one with .to(), or use torch.autocast"
            )


class _Convolution(Operator):
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    @property
    def window(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}

    def jvp(self, tangents: Tensors) -> NoReturn:
        raise NotImplementedError("deform_conv2d: forward-mode differentiation is not supported")


@registered("deform_conv2d")
class Convolve(_Convolution):
    input: Tensor
    offset: Tensor
    weight: Tensor
    bias: Tensor | None
    mask: Tensor | None
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    client: str

    def compute(self, client: Client) -> Tensor:
        def convolve(graph: Graph, inputs: Mapping[str, Any]) -> list[Value]:
            others = {name: value for name, value in inputs.items() if name != "input"}
            return [graph.deform_conv2d(inputs["input"], **others, **self.window)]

        return to_tensor(saved.run(client, self.tensors, convolve)[0], self.input)

    def fake(self) -> Tensor:
        for name, ranks in (("input", [4]), ("offset", [4]), ("weight", [4, 5])):
            if (tensor := self.tensors[name]).dim() not in ranks:
                refuse("deform_conv2d", name, tensor.shape, "of rank 4")
        if any(step < 1 for step in self.stride):
            refuse("deform_conv2d", "stride", self.stride, "1 or more")
        axes = zip(self.input.shape[2:], self.weight.shape[-2:], *self.window.values(), strict=True)
        size = [
            (length + 2 * padding - (taps - 1) * dilation - 1) // stride + 1
            for length, taps, stride, padding, dilation in axes
        ]
        if list(self.offset.shape[2:]) != size:
            refuse("deform_conv2d", "offset", self.offset.shape, f"of the result's size, {size}")
        channels = self.weight.shape[0] * (self.weight.shape[1] if self.weight.dim() == 5 else 1)
        return empty([self.input.shape[0], channels, *size], self.input)

    def vmap(self, count: int, stacks: Tensors) -> Result:
        return as_one_batch(self, count, stacks, _DATA)

    def read_by_backward(self) -> Collection[str]:
        trained = {name for name, tensor in self.tensors.items() if tensor.requires_grad}
        if trained == {"bias"}:
            return []
        unread = {"bias", "weight"} if trained.isdisjoint(_DATA) else {"bias"}
        return [name for name in self.tensors if name not in unread]

    def backward(self, grad: Tensor, shapes: Shapes, wanted: Collection[str]) -> Tensors:
        gradients = {"bias": grad.sum((0, 2, 3))} if "bias" in wanted else {}
        if any(asked := [name in wanted for name in _GRADIENTS]):
            tensors = grad, self.input, self.offset, self.weight, self.mask
            call = Gradients(*tensors, shapes["weight"], asked, **self.window, client=self.client)
            gradients.update(zip(_GRADIENTS, call(), strict=True))
        return {name: gradients[name] for name in wanted}


@registered("deform_conv2d_backward", returns="(Tensor, Tensor, Tensor, Tensor)")
class Gradients(_Convolution):
    """The gradients of input, offset, mask and weight. Any that is not asked for is empty."""

    grad: Tensor
    input: Tensor
    offset: Tensor
    weight: Tensor | None  # The weight's own gradient does not need it.
    mask: Tensor | None
    weight_shape: Sequence[int]
    asked: Sequence[bool]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    client: str

    def compute(self, client: Client) -> tuple[Tensor, ...]:
        def gradients(graph: Graph, inputs: Mapping[str, Any]) -> list[Value]:
            x, offset, grad = inputs["input"], inputs["offset"], inputs["grad"]
            # Without a weight, the gradients of the data are not asked for, and so do not run.
            weight: Any = inputs.get("weight")
            mask = inputs.get("mask")
            of_data = graph.deform_conv2d_backward_data(
                x, weight, offset, mask, grad, **self.window
            )
            of_weight = graph.deform_conv2d_backward_filter(
                x, offset, mask, grad, self.weight_shape, **self.window
            )
            return list(compress([*of_data, of_weight], self.asked))

        arrays = iter(saved.run(client, self.tensors, gradients))
        return tuple(
            to_tensor(next(arrays), self.grad) if asked else empty([0], self.grad)
            for asked in self.asked
        )

    def fake(self) -> tuple[Tensor, ...]:
        mask_shape = [0] if self.mask is None else self.mask.shape
        shapes = self.input.shape, self.offset.shape, mask_shape, self.weight_shape
        return tuple(
            empty(shape if asked else [0], self.grad)
            for shape, asked in zip(shapes, self.asked, strict=True)
        )

    def vmap(self, count: int, stacks: Tensors) -> Result:
        if self.asked[-1]:  # In one batch, the weight's gradient would be summed over the samples.
            return one_by_one(self, count, stacks)
        return as_one_batch(self, count, stacks, ["grad", *_DATA])

    def backward(self, grad: Tensor, shapes: Shapes, wanted: Collection[str]) -> NoReturn:
        raise NotImplementedError(
            "deform_conv2d: double backward is not supported; detach its gradients before using "
            "them in a loss"
        )
