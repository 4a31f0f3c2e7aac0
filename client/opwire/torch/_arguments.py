"""Checks what only PyTorch callers can get wrong, and turns tensors into arrays and back."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opwire._client import Client
from opwire._errors import InvalidArgument
from opwire._wire.tensors import DTYPE_CODES, Array, dtype_from_code

_DTYPES = {getattr(torch, name) for name in DTYPE_CODES}


def check_client(operator: str, client: object) -> None:
    if not isinstance(client, Client):
        raise InvalidArgument(
            f"{operator}: client is of type {type(client).__name__}; it must be an opwire.Client"
        )


def check_tensors(operator: str, **tensors: object) -> None:
    for name, tensor in tensors.items():
        if fault := _fault(tensor):
            raise InvalidArgument(f"{operator}: {name} {fault}")


def _fault(tensor: object) -> str | None:
    if not isinstance(tensor, Tensor):
        return f"is of type {type(tensor).__name__}; it must be a torch.Tensor"
    if tensor.device.type != "cpu":
        return f"is on the device {tensor.device}; it must be on the CPU"
    if tensor.is_nested or tensor.layout != torch.strided:
        return f"is {'nested' if tensor.is_nested else tensor.layout}; it must be a dense tensor"
    if tensor.dtype not in _DTYPES:
        return f"has dtype {tensor.dtype}; opwire carries {', '.join(DTYPE_CODES)}"
    return None


def frozen(parameter: Any) -> Any:
    """A copy for the backward pass: by then a list may have changed, or an iterator run out."""
    if isinstance(parameter, Tensor | np.ndarray):
        parameter = parameter.tolist()
    if isinstance(parameter, list | tuple | Iterator):
        return tuple(map(frozen, parameter))
    return parameter


def to_array(tensor: Tensor) -> Array:
    """Shares the tensor's memory and strides."""
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy(force=True)
    bits = tensor.detach().resolve_neg().view(torch.int16)
    return bits.numpy().view(dtype_from_code(DTYPE_CODES["bfloat16"]))


def to_tensor(array: Array) -> Tensor:
    """Shares the array's memory."""
    if array.dtype.name != "bfloat16":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
