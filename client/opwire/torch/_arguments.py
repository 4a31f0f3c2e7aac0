"""Checks a caller's arguments, and gives parameters the plain types that the dispatcher takes.

`torch.compile` traces this code. A size may then be symbolic, and must stay so.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from opwire._client import Client
from opwire._errors import InvalidArgument
from opwire._wire import parameters
from opwire.torch._compiler import is_jit_tracing
from opwire.torch._tensors import DTYPE_NAMES


def refuse(function: str, name: str, value: object, needed: str) -> NoReturn:
    brief = parameters.brief(tuple(value) if isinstance(value, torch.Size) else value)
    raise InvalidArgument(f"{function}: {name} is {brief}; it must be {needed}") from None


def check_client(function: str, client: object) -> None:
    if not isinstance(client, Client):
        raise InvalidArgument(
            f"{function}: client is of type {type(client).__name__}; it must be an opwire.Client"
        )


def check_tensors(function: str, **tensors: Any) -> None:
    for name, tensor in tensors.items():
        if fault := _fault(tensor):
            raise InvalidArgument(f"{function}: {name} {fault}")
    meta = [name for name, tensor in tensors.items() if tensor.device.type == "meta"]
    if 0 < len(meta) < len(tensors):
        raise InvalidArgument(
            f"{function}: {meta[0]} is on the device meta; it must be on the CPU, as others are"
        )


def _fault(tensor: object) -> str | None:
    if not isinstance(tensor, Tensor):
        return f"is of type {type(tensor).__name__}; it must be a torch.Tensor"
    if tensor.device.type not in ("cpu", "meta"):
        return f"is on the device {tensor.device}; it must be on the CPU"
    if tensor.is_nested or tensor.layout != torch.strided:
        return f"is {'nested' if tensor.is_nested else tensor.layout}; it must be a dense tensor"
    if tensor.dtype not in DTYPE_NAMES:
        return f"has dtype {tensor.dtype}; opwire carries {', '.join(DTYPE_NAMES.values())}"
    return None


def frozen(parameter: Any) -> Any:
    """Replaces lists, iterators, arrays and tensors with tuples and plain numbers."""
    if isinstance(parameter, Tensor):  # Tracers see `item`, and would miss `tolist`.
        return tuple(map(frozen, parameter)) if parameter.dim() else parameter.item()
    if isinstance(parameter, (np.ndarray, np.generic)):
        parameter = parameter.tolist()
    if isinstance(parameter, (list, tuple, Iterator)):
        return tuple([frozen(item) for item in parameter])
    return parameter


def converted(function: str, name: str, value: Any, convert: Callable[[Any], Any]) -> Any:
    """Applies one of the converters below to `value`, or raises InvalidArgument."""
    if is_jit_tracing() and _holds_tensor(value):  # While tracing, even `x.shape[2]` is a tensor.
        raise InvalidArgument(
            f"{function}: {name} comes from a tensor, and torch.jit.trace would record it as a "
            "constant. Give plain numbers, or use torch.export"
        )
    value = frozen(value)
    try:
        return convert(value)
    except (TypeError, ValueError, OverflowError):
        refuse(function, name, value, _NEEDED[convert])


def _holds_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_tensor, value))
    return isinstance(value, Tensor)


def integer(value: Any) -> Any:
    # To `torch.compile`, a symbolic number looks like a plain one.
    kind = type(value) if torch.compiler.is_compiling() else None
    if isinstance(value, torch.SymInt) or kind is int:
        return value
    if isinstance(value, torch.SymFloat) or kind is float:  # Such as `x.shape[2] / 2`.
        if (whole := torch.sym_int(value)) != value:
            raise TypeError
        return whole
    return parameters.integer(value)


def pair(value: Any) -> list[int]:
    single = not isinstance(value, tuple) and not hasattr(value, "__len__")
    height, width = (value, value) if single else _items(value)
    return [integer(height), integer(width)]


def flat_pairs(value: Any) -> list[int]:
    pairs = [_items(entry) for entry in _items(value)]
    return [integer(width) for front, back in pairs for width in (front, back)]


def _items(value: Any) -> list[Any]:
    if isinstance(value, (str, bytes, set, frozenset, dict)):
        raise TypeError
    return list(value)


def number(value: Any) -> Any:
    """The dispatcher's integers have 64 bits, so a longer one becomes a float."""
    if isinstance(value, (float, torch.SymFloat, torch.SymInt)):
        return value
    if not isinstance(value, int):
        try:
            value = operator.index(value)
        except TypeError:
            return parameters.real(value)
    if -(2**63) <= value < 2**63:
        return value
    if value.bit_length() > 1023:
        return math.inf if value > 0 else -math.inf
    # A number just below -2**63 would round up to one that int64 holds, and be accepted as that.
    return min(float(value), math.nextafter(-(2.0**63), -math.inf)) if value < 0 else float(value)


def flag(value: Any) -> bool:
    return value if isinstance(value, bool) else parameters.flag(value)


def word(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


_NEEDED: dict[Callable[[Any], Any], str] = {
    integer: "a 64-bit integer",
    pair: "a 64-bit integer, or two as (height, width)",
    flat_pairs: "one (front, back) pair of 64-bit integers for each axis",
    number: "a number",
    flag: "True or False",
    word: "a string",
}
