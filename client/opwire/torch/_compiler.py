"""Functions of PyTorch's compilers, in a form that lets type checkers see their signatures."""

from collections.abc import Callable
from typing import TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., object])

is_jit_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]


def not_compiled(function: _Function) -> _Function:
    """Keeps `torch.compile` from tracing into the client, which it cannot follow."""
    disable: Callable[[_Function], _Function] = torch.compiler.disable
    return disable(function)


def run_while_compiling(function: _Function) -> _Function:
    """`torch.compile` calls the function for real, once, and records its result."""
    mark: Callable[[_Function], _Function] = torch.compiler.assume_constant_result
    return mark(function)
