"""Resizing images, and its gradient."""

from opwire_kernels.operators import Operator
from opwire_kernels.ops.resize import probes, reference, spec

OPERATORS = (
    Operator("resize", ("x",), spec.check_forward, reference.resize, probes.forward),
    Operator("resize_backward", ("grad",), spec.check_backward, reference.resize, probes.backward),
)
