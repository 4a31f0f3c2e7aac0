"""Operators and the devices that run them.

The four names here, and `opwire_kernels.testing`, are for writing operators of your own. The rest
of the package is private.
"""

from opwire_kernels.errors import RejectedError
from opwire_kernels.plugins.definition import operator
from opwire_kernels.tensors import TensorSpec, UpTo

__all__ = ["RejectedError", "TensorSpec", "UpTo", "operator"]
