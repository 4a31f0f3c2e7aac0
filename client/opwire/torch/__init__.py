"""Differentiable operators for PyTorch's CPU tensors, computed on an opwire server."""

try:
    import torch  # noqa: F401 - only to explain its absence
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "opwire.torch needs PyTorch; install the extra: pip install 'opwire[torch]'", name="torch"
    ) from error

from opwire.torch._deform_conv import deform_conv2d
from opwire.torch._layer import DeformConv2d
from opwire.torch._linear import pad, resize
from opwire.torch._one_hot import indexing_one_hot

__all__ = ["DeformConv2d", "deform_conv2d", "indexing_one_hot", "pad", "resize"]
