"""`deform_conv2d` and its gradients."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from opwire._client import Client
from opwire._errors import InvalidArgument
from opwire._graph import Operand
from opwire._operators import Pair
from opwire.torch._arguments import check_client, check_tensors, frozen, to_array, to_tensor
from opwire.torch._compiler import not_compiled
from opwire.torch._saved import Saved, run_and_save

_DATA_GRADIENTS = ("input", "offset", "mask")  # As `deform_conv2d_backward_data` returns them.


@not_compiled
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
    optional = {"bias": bias, "mask": mask}
    tensors = {"input": input, "offset": offset, "weight": weight}
    tensors |= {name: tensor for name, tensor in optional.items() if tensor is not None}
    check_client("deform_conv2d", client)
    check_tensors("deform_conv2d", **tensors)
    window = {"stride": frozen(stride), "padding": frozen(padding), "dilation": frozen(dilation)}
    call = _Call(client, window, tuple(tensors), _needed_by_backward(tensors))
    if torch.is_autocast_enabled("cpu"):
        tensors = {name: _widened(tensor) for name, tensor in tensors.items()}
    _check_one_dtype(tensors)
    y: Tensor = _Convolve.apply(call, *tensors.values())
    return y.to(input.dtype)


def _widened(tensor: Tensor) -> Tensor:
    """Autocast leaves a mix of dtypes, and offsets are too coarse in 16 bits to be narrowed."""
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


def _needed_by_backward(tensors: Mapping[str, Tensor]) -> list[str]:
    trained = {name for name, tensor in tensors.items() if tensor.requires_grad}
    if not torch.is_grad_enabled() or trained <= {"bias"}:
        return []
    unread = {"bias", "weight"} if trained.isdisjoint(_DATA_GRADIENTS) else {"bias"}
    return [name for name in tensors if name not in unread]


@dataclass(frozen=True)
class _Call:
    """All of a call but its tensors."""

    client: Client
    window: Mapping[str, Any]
    names: tuple[str, ...]  # Of the tensors that were given, in order.
    saved_names: Collection[str]


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *given: Tensor) -> Tensor:
        tensors = dict(zip(call.names, given, strict=True))
        arrays: dict[str, Any] = {name: to_array(tensor) for name, tensor in tensors.items()}
        graph = call.client.graph()
        y = graph.deform_conv2d(arrays.pop("input"), **arrays, **call.window)
        ctx.call, ctx.weight_shape = call, tensors["weight"].shape
        return run_and_save(ctx, graph, y, {name: tensors[name] for name in call.saved_names})

    @staticmethod
    @not_compiled
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = Saved(ctx)
        edges = zip(ctx.call.names, ctx.next_functions, strict=True)
        wanted = [name for name, (node, _) in edges if _awaits_gradient(node)]
        gradients: dict[str, Tensor] = {}
        if remote := [name for name in wanted if name != "bias"]:
            results = saved.use(lambda inputs: _gradients(ctx, inputs, grad, remote))
            guarded = _FirstOrder.apply(results, grad, *saved.tensors.values())
            gradients.update(zip(remote, guarded, strict=True))
        if "bias" in wanted:
            gradients["bias"] = grad.sum((0, 2, 3))
        return None, *map(gradients.get, ctx.call.names)


def _awaits_gradient(node: torch.autograd.graph.Node | None) -> bool:
    """Unlike `needs_input_grad`, this knows which inputs `torch.autograd.grad` was asked for."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except (RuntimeError, AttributeError):  # It refuses a leaf that was asked for, and is private.
        return True


def _gradients(
    ctx: Any, inputs: Mapping[str, Operand], grad: Tensor, wanted: Collection[str]
) -> tuple[Tensor, ...]:
    """One call. The server computes only the results that are asked for."""
    graph, window = ctx.call.client.graph(), ctx.call.window
    x, weight, offset, mask = map(inputs.get, ("input", "weight", "offset", "mask"))
    y_grad = to_array(grad)
    data = graph.deform_conv2d_backward_data(x, weight, offset, mask, y_grad, **window)
    values = dict(zip(_DATA_GRADIENTS, data, strict=True))
    values["weight"] = graph.deform_conv2d_backward_filter(
        x, offset, mask, y_grad, ctx.weight_shape, **window
    )
    return tuple(map(to_tensor, graph.run([values[name] for name in wanted])))


class _FirstOrder(torch.autograd.Function):
    """Ties gradients to the tensors that they depend on, so that differentiating them fails.

    `once_differentiable` looks only at the incoming gradient, and would let a gradient penalty pass
    for a constant.
    """

    @staticmethod
    def forward(ctx: Any, gradients: tuple[Tensor, ...], *sources: Tensor) -> tuple[Tensor, ...]:
        return gradients

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> NoReturn:
        raise NotImplementedError(
            "deform_conv2d: double backward is not supported; detach its gradients before using "
            "them in a loss"
        )
