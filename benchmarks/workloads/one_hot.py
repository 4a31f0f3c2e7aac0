"""One-hot indexing along axis 1, against torch's gather and scatter."""

import functools

import numpy as np
import torch

from benchmarks.workloads.base import Call, Way, Workload, noise, resident
from opwire_kernels.tensors import Array, DType, Shape

_AXIS = 1


def get(shape: Shape, dtype: DType, device: str) -> Workload:
    x = noise(shape, dtype)
    index, their_index = _indices(shape, device)
    step = functools.partial(torch.gather, resident(x, device), _AXIS, their_index)
    call = Call("indexing_one_hot", {"x": x, "index": index, "axis": _AXIS})
    return Workload([call], [Way("torch", [step])])


def put(shape: Shape, dtype: DType, device: str) -> Workload:
    x = noise(shape, dtype)
    call, their_index, values = _setting(x, device)
    step = functools.partial(torch.scatter, resident(x, device), _AXIS, their_index, values)
    return Workload([call], [Way("torch", [step])])


def gradient(shape: Shape, dtype: DType, device: str) -> Workload:
    """opwire sets the gradient into a copy of resident zeros; torch only has to write zeros."""
    zeros = np.full(shape, 0, dtype)  # Those of np.zeros would all be one page of memory.
    call, their_index, grad = _setting(zeros, device)
    way = Way("torch", [lambda: grad.new_zeros(shape).scatter_(_AXIS, their_index, grad)])
    return Workload([call], [way])


def _indices(shape: Shape, device: str) -> tuple[Array, torch.Tensor]:
    index = np.random.default_rng(shape).integers(shape[_AXIS], size=(shape[0], *shape[2:]))
    return index, resident(index, device).unsqueeze(_AXIS)


def _setting(x: Array, device: str) -> tuple[Call, torch.Tensor, torch.Tensor]:
    """opwire's call, and torch's index and values."""
    index, their_index = _indices(x.shape, device)
    values = noise(tuple(their_index.shape), x.dtype)
    call = Call("indexing_set_one_hot", {"x": x, "index": index, "values": values, "axis": _AXIS})
    return call, their_index, resident(values, device)
