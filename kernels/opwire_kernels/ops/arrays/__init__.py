"""NumPy's everyday functions, for the steps between the other operators."""

from opwire_kernels.ops.arrays.definitions import OPERATORS

__all__ = ["OPERATORS"]
