"""Inputs that stay on the server for as long as autograd saves them.

The operators take whole tensors and know nothing of these remote copies, since a tracer would
record a copy as a constant. Autograd tells `run` about them through context variables, and `run`
uses them only to skip uploads.

A context's attributes live as long as the loss does, but saved tensors are freed as soon as the
backward pass has used them. So the remote copies are tied to a small saved tensor, the ticket.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import torch
from torch import Tensor

from opwire._client import Client, Graph, RemoteTensor
from opwire._errors import NotFound, Unavailable
from opwire._graph import Value, keep
from opwire._wire.tensors import Array
from opwire.torch._tensors import to_array

_Copies: TypeAlias = dict[int, RemoteTensor | None]  # By the id of a tensor that is alive.
_Recipe: TypeAlias = Callable[[Graph, Mapping[str, Any]], Sequence[Value]]

_to_keep: ContextVar[_Copies] = ContextVar("to_keep")
_on_server: ContextVar[_Copies] = ContextVar("on_server")
# Keyed by a ticket's storage, since checkpointing returns other tensors with the same storage.
_remotes: weakref.WeakKeyDictionary[torch.UntypedStorage, list[RemoteTensor | None]] = (
    weakref.WeakKeyDictionary()
)


def run(client: Client, tensors: Mapping[str, Tensor], recipe: _Recipe) -> Sequence[Array]:
    """One call, for the values that `recipe` records. It uses the server's copies if it can."""
    on_server = _on_server.get({})
    copies = {name: copy for name, x in tensors.items() if (copy := on_server.get(id(x)))}
    if copies:
        # Their replica may have restarted, or be dead or draining. Uploads can go to any replica.
        with contextlib.suppress(NotFound, Unavailable):
            return _run(client, tensors, copies, recipe)
    return _run(client, tensors, {}, recipe)


def _run(
    client: Client, tensors: Mapping[str, Tensor], copies: Mapping[str, Any], recipe: _Recipe
) -> Sequence[Array]:
    arrays = {name: to_array(x) for name, x in tensors.items() if name not in copies}
    graph, kept = client.graph(), _to_keep.get({})
    keeps = {id(tensors[name]): keep(arrays[name]) for name in arrays if id(tensors[name]) in kept}
    values = recipe(graph, {**arrays, **copies})
    results = graph.run([*values, *keeps.values()])
    kept.update(zip(keeps, results[len(values) :], strict=True))
    return results[: len(values)]


def keeping(tensors: Mapping[str, Tensor]) -> contextlib.AbstractContextManager[_Copies]:
    """Inside the block, `run` keeps these tensors on the server, and notes their copies."""
    return _setting(_to_keep, dict.fromkeys(map(id, tensors.values())))


def save(ctx: Any, tensors: Mapping[str, Tensor], kept: _Copies) -> None:
    ctx.saved_names, ctx.has_copies = tuple(tensors), any(kept.values())
    # Even with no copies, since checkpointing needs a rerun to save the same number of tensors.
    if tensors:
        ticket = torch.empty(1, dtype=torch.uint8, device="cpu")
        ctx.save_for_backward(*tensors.values(), ticket)
        if ctx.has_copies:
            _remotes[ticket.untyped_storage()] = [kept[id(x)] for x in tensors.values()]


@contextlib.contextmanager
def restored(ctx: Any) -> Iterator[dict[str, Tensor]]:
    """Yields what `save` saved. Autograd raises if it was freed, or changed in place.

    Inside, `run` uses the server's copies, unless a hook on saved tensors replaced the ticket.
    """
    tensors = ctx.saved_tensors
    remotes = _remotes.get(tensors[-1].untyped_storage(), []) if ctx.has_copies else []
    with _setting(_on_server, dict(zip(map(id, tensors), remotes, strict=False))):
        yield dict(zip(ctx.saved_names, tensors, strict=False))


@contextlib.contextmanager
def _setting(variable: ContextVar[_Copies], copies: _Copies) -> Iterator[_Copies]:
    token = variable.set(copies)
    try:
        yield copies
    finally:
        variable.reset(token)
