"""Names for clients, since an operator's arguments can only be tensors and plain values.

A name is random, so a saved program gives away no address or token.
"""

import gc
import os
import secrets
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_innermost_proxy_mode

from opwire._client import Client
from opwire._errors import Error
from opwire.torch._compiler import is_jit_tracing, not_compiled, run_while_compiling

_INTERPRETER = secrets.token_hex(4)
_names: weakref.WeakKeyDictionary[Client, str] = weakref.WeakKeyDictionary()
_clients: weakref.WeakValueDictionary[str, Client] = weakref.WeakValueDictionary()
# Keeps alive the clients that traced programs name. Nothing tells us when a program is dropped.
_recorded: set[Client] = set()


def dispatch(operator: Any, *arguments: Any, client: Client) -> Tensor:
    """Calls an operator of `torch.ops.opwire`, with the client's name as the last argument."""
    if not torch.compiler.is_dynamo_compiling():
        if is_jit_tracing() or get_innermost_proxy_mode() is not None:
            _recorded.add(client)
        result: Tensor = operator(*arguments, _name(client))
    elif name := _name_by_id(id(client)):
        result = operator(*arguments, name)
    else:
        result = _dispatch_outside_the_graph(operator, *arguments, client=client)
    return result


_dispatch_outside_the_graph = not_compiled(dispatch)


def client_named(name: str) -> Client:
    """A program from another process gets a new `Client()`, as a pickled layer does."""
    if (client := _clients.get(name)) is not None:
        return client
    if name.startswith(_this_process()):
        raise Error("the client that this program was recorded with is gone; keep it in a variable")
    client = _clients.setdefault(name, Client())
    _recorded.add(client)
    return client


def _name(client: Client) -> str:
    name = _names.setdefault(client, _this_process() + secrets.token_hex(8))
    _clients[name] = client
    return name


@run_while_compiling
def _name_by_id(client_id: int) -> str:
    """The client's name, or "" if the compiled code makes it and it does not exist yet.

    Older compilers can pass only plain values here. Taking the id also makes the compiler check,
    before each run, that the client is the same.
    """
    # Only a client's first use needs the slow search.
    for objects in (_clients.values, gc.get_objects):
        for client in objects():
            if id(client) == client_id and issubclass(type(client), Client) and vars(client):
                _recorded.add(client)
                return _name(client)
    return ""


def _this_process() -> str:
    """Needs both parts: a fork inherits the random one, and containers repeat process ids."""
    return f"{_INTERPRETER}-{os.getpid()}-"
