"""Keeps `torch.compile` from tracing into the client, which it cannot follow."""

from collections.abc import Callable
from typing import TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., object])


def not_compiled(function: _Function) -> _Function:
    """`torch.compiler.disable`, but type checkers still see the function's signature."""
    disable: Callable[[_Function], _Function] = torch.compiler.disable
    return disable(function)
