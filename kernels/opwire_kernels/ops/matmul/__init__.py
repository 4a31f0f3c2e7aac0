"""Matrix products, by NumPy's rules."""

from opwire_kernels.operators import Operator
from opwire_kernels.ops.matmul import probes, reference, spec

OPERATORS = (Operator("matmul", ("x1", "x2"), spec.check, reference.multiply, probes.calls),)
