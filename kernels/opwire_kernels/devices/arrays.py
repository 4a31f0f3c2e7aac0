"""A device's tensors, seen as the arrays that plug-ins work on."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Arrays(NamedTuple):
    module: Any  # numpy or cupy
    # Gives a tensor's elements as an array. Writing to that array cannot change the tensor.
    borrow: Callable[[Any], Any]
    # Copies an array of `module`, or of NumPy, into a new tensor.
    store: Callable[[Any], Any]
