"""Turns tensors into arrays and back.

`Tensor.numpy` and `torch.from_numpy` are of no use here. Both leave a storage that can never be
resized, and that is how FSDP frees memory.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from opwire._wire.tensors import DTYPE_CODES, Array, dtype_from_code

DTYPE_NAMES = {getattr(torch, name): name for name in DTYPE_CODES}
# By size in bytes. DLPack carries these in every NumPy, unlike bfloat16 and bool.
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def to_array(tensor: Tensor) -> Array:
    """Shares the tensor's memory and strides."""
    bits = tensor.detach().resolve_neg().view(_INTEGERS[tensor.itemsize])
    return np.from_dlpack(bits).view(dtype_from_code(DTYPE_CODES[DTYPE_NAMES[tensor.dtype]]))


def to_tensor(array: Array, like: Tensor, channels_last: bool = False) -> Tensor:
    """A copy, which has the strides that `empty` gives."""
    tensor = empty(array.shape, like, channels_last)
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    tensor.view(bits.dtype).copy_(bits)
    return tensor


def empty(shape: Sequence[int], like: Tensor, channels_last: bool = False) -> Tensor:
    """Has the dtype and the device of `like`."""
    order = _CHANNELS_LAST[len(shape)] if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=order)


def is_channels_last(tensor: Tensor) -> bool:
    """Goes by the order of the strides, as PyTorch does, so a crop or one channel counts too."""
    if tensor.dim() not in _CHANNELS_LAST:
        return False
    batch, channel, *spatial = tensor.stride()
    rising = [channel, *spatial[::-1], batch]
    for place in range(len(rising) - 1):
        if rising[place] > rising[place + 1]:
            return False
    return bool(0 < channel < spatial[0])
