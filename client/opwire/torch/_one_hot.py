"""`indexing_one_hot` and its gradient."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor

from opwire._client import Client, Graph
from opwire._graph import Operand, Value
from opwire._wire.tensors import Array
from opwire.torch._arguments import check_client, check_tensors, frozen, to_array, to_tensor
from opwire.torch._compiler import not_compiled
from opwire.torch._saved import Saved, run_and_save


@not_compiled
def indexing_one_hot(x: Tensor, index: Tensor, axis: int, *, client: Client) -> Tensor:
    """Picks the element that `index` names along `axis`, which stays with length 1."""
    check_client("indexing_one_hot", client)
    check_tensors("indexing_one_hot", x=x, index=index)
    keeps_index = torch.is_grad_enabled() and x.requires_grad
    return cast(Tensor, _Pick.apply(x, index, frozen(axis), client, keeps_index))


class _Pick(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, index: Tensor, axis: int, client: Client, keeps_index: bool
    ) -> Tensor:
        graph = client.graph()
        picked = graph.indexing_one_hot(to_array(x), to_array(index), axis)
        ctx.client, ctx.axis, ctx.shape = client, axis, x.shape
        return run_and_save(ctx, graph, picked, {"index": index} if keeps_index else {})

    @staticmethod
    @not_compiled
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        axis = int(ctx.axis)  # The client takes a whole float too.
        x_grad = _Scatter.apply(grad, Saved(ctx), axis, ctx.shape[axis], ctx.client)
        return x_grad, None, None, None, None


class _Scatter(torch.autograd.Function):
    """The gradient of `_Pick`. Its own gradient is `_Pick` again."""

    @staticmethod
    def forward(
        ctx: Any, grad: Tensor, saved: Saved, axis: int, length: int, client: Client
    ) -> Tensor:
        def scatter(inputs: Mapping[str, Operand]) -> Array:
            graph, values = client.graph(), to_array(grad)
            zeros = _zeros(graph, values, axis, length)
            return graph.run(graph.indexing_set_one_hot(zeros, inputs["index"], values, axis))

        ctx.client, ctx.axis = client, axis
        ctx.save_for_backward(saved.tensors["index"])
        return to_tensor(saved.use(scatter))

    @staticmethod
    @not_compiled
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (index,) = ctx.saved_tensors
        return indexing_one_hot(grad, index, ctx.axis, client=ctx.client), None, None, None, None


def _zeros(graph: Graph, values: Array, axis: int, length: int) -> Value:
    """Zeros like `values` but with `length` along `axis`, made on the server to spare the upload.

    Padding adds the zeros, and its gradient crops `values` off. Scaling by 0 would spread a NaN.
    """

    def along_axis(front: int, back: int) -> list[tuple[int, int]]:
        widths = [(0, 0)] * values.ndim
        widths[axis] = front, back
        return widths

    return graph.pad_backward(graph.pad(values, along_axis(0, length)), along_axis(1, 0))
