"""`indexing_one_hot` and its gradient."""

from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor, ops

from opwire._client import Client, Graph
from opwire._graph import Value
from opwire._wire.tensors import Array
from opwire.torch import _saved as saved
from opwire.torch._arguments import check_client, check_tensors, converted, integer, refuse
from opwire.torch._batching import with_another_axis
from opwire.torch._clients import dispatch
from opwire.torch._library import Operator, Result, Shapes, Tensors, registered
from opwire.torch._tensors import empty, to_tensor


def indexing_one_hot(x: Tensor, index: Tensor, axis: int, *, client: Client) -> Tensor:
    """Picks the element that `index` names along `axis`, which stays with length 1."""
    check_client("indexing_one_hot", client)
    check_tensors("indexing_one_hot", x=x, index=index)
    axis = converted("indexing_one_hot", "axis", axis, integer)
    return dispatch(ops.opwire.indexing_one_hot.default, x, index, axis, client=client)


class _Indexing(Operator):
    x: Tensor
    index: Tensor
    axis: int

    def empty(self, length: int) -> Tensor:
        """Like `x`, but with this length along the axis."""
        shape, rank = list(self.x.shape), self.x.dim()
        if not -rank <= self.axis < rank:
            refuse("indexing_one_hot", "axis", self.axis, f"from {-rank} to {rank - 1}")
        others = [n for axis, n in enumerate(shape) if axis != self.axis % rank]
        if list(self.index.shape) != others:
            refuse("indexing_one_hot", "index", self.index.shape, f"of shape {tuple(others)}")
        shape[self.axis] = length
        return empty(shape, self.x)

    def vmap(self, count: int, stacks: Tensors) -> Result:
        rank = stacks["x"].dim() - 1 if "x" in stacks else self.x.dim()
        if not -rank <= self.axis < rank:  # The remainder below would hide this mistake.
            refuse("indexing_one_hot", "axis", self.axis, f"from {-rank} to {rank - 1}")
        return with_another_axis(self, count, stacks, axis=self.axis % rank + 1)

    def read_by_backward(self) -> Collection[str]:
        return ["index"]

    def jvp(self, tangents: Tensors) -> Result:
        return self(x=tangents["x"])


@registered("indexing_one_hot")
class Pick(_Indexing):
    x: Tensor
    index: Tensor
    axis: int
    client: str

    def compute(self, client: Client) -> Tensor:
        def pick(graph: Graph, inputs: Mapping[str, Any]) -> list[Value]:
            return [graph.indexing_one_hot(inputs["x"], inputs["index"], self.axis)]

        return to_tensor(saved.run(client, self.tensors, pick)[0], self.x)

    def fake(self) -> Tensor:
        return self.empty(1)

    def backward(self, grad: Tensor, shapes: Shapes, wanted: Collection[str]) -> Tensors:
        return {"x": Scatter(grad, self.index, self.axis, shapes["x"][self.axis], self.client)()}


@registered("indexing_one_hot_backward")
class Scatter(_Indexing):
    """The gradient of `Pick`. Its own gradient is `Pick` again."""

    x: Tensor  # The gradient of what was picked.
    index: Tensor
    axis: int
    length: int
    client: str

    def compute(self, client: Client) -> Tensor:
        def scatter(graph: Graph, inputs: Mapping[str, Any]) -> list[Value]:
            zeros = _zeros(graph, inputs["x"], self.axis, self.length)
            return [graph.indexing_set_one_hot(zeros, inputs["index"], inputs["x"], self.axis)]

        return to_tensor(saved.run(client, self.tensors, scatter)[0], self.x)

    def fake(self) -> Tensor:
        return self.empty(self.length)

    def backward(self, grad: Tensor, shapes: Shapes, wanted: Collection[str]) -> Tensors:
        return {"x": Pick(grad, self.index, self.axis, self.client)()}


def _zeros(graph: Graph, values: Array, axis: int, length: int) -> Value:
    """Zeros like `values` but with `length` along `axis`, made on the server to spare the upload.

    Padding adds the zeros, and its gradient crops `values` off. Scaling by 0 would spread a NaN.
    """

    def along_axis(front: int, back: int) -> list[tuple[int, int]]:
        widths = [(0, 0)] * values.ndim
        widths[axis] = front, back
        return widths

    return graph.pad_backward(graph.pad(values, along_axis(0, length)), along_axis(1, 0))
