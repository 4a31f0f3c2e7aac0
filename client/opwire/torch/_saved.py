"""Inputs that stay on the server for as long as autograd saves them.

Attributes of a context live as long as the loss does, but saved tensors go as soon as the backward
pass is done with them. So the remote copies belong to a small saved tensor, the ticket.
"""

import contextlib
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from opwire._client import Graph, RemoteTensor
from opwire._errors import NotFound
from opwire._graph import Operand, Value, keep
from opwire.torch._arguments import to_array, to_tensor

_Result = TypeVar("_Result")

# By the address of a ticket's memory, since checkpointing hands back other tensors that share it.
_remotes: dict[int, dict[str, RemoteTensor]] = {}


def run_and_save(ctx: Any, graph: Graph, result: Value, inputs: Mapping[str, Tensor]) -> Tensor:
    """Computes `result`, and in the same call keeps those of its `inputs` that are given."""
    array, *remotes = graph.run([result, *(keep(to_array(tensor)) for tensor in inputs.values())])
    ctx.saved_names = tuple(inputs)
    ctx.save_for_backward(_ticket(dict(zip(inputs, remotes, strict=True))), *inputs.values())
    return to_tensor(array)


def _ticket(remotes: dict[str, RemoteTensor]) -> Tensor:
    memory = np.zeros(1, np.uint8)
    ticket = torch.from_numpy(memory)
    _remotes[ticket.data_ptr()] = remotes
    weakref.finalize(memory, _remotes.pop, ticket.data_ptr())
    return ticket


class Saved:
    """What `run_and_save` saved. Autograd raises here if that is freed, or was changed in place."""

    def __init__(self, ctx: Any) -> None:
        ticket, *tensors = ctx.saved_tensors
        self.tensors: dict[str, Tensor] = dict(zip(ctx.saved_names, tensors, strict=True))
        self._remotes = _remotes.get(ticket.data_ptr())

    def use(self, call: Callable[[Mapping[str, Operand]], _Result]) -> _Result:
        """Passes the server's copies to `call`, or else the tensors themselves.

        The copies are gone if the server restarted, or a hook on saved tensors replaced the ticket.
        """
        if self._remotes is not None:
            with contextlib.suppress(NotFound):
                return call(self._remotes)
        return call({name: to_array(tensor) for name, tensor in self.tensors.items()})
