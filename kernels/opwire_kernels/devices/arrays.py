"""A device's tensors, seen as the arrays that plug-ins work on."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Arrays(NamedTuple):
    module: Any  # numpy or cupy
    # From a tensor to an array with its elements, through which the tensor cannot be changed.
    borrow: Callable[[Any], Any]
    # From an array of `module`, or of NumPy, to a new tensor with a copy of its elements.
    store: Callable[[Any], Any]
