"""Padding with a constant, the edge, a mirror image or the other end, and its gradient."""

from opwire_kernels.operators import Operator
from opwire_kernels.ops.padding import probes, reference, spec

OPERATORS = (
    Operator("pad", ("x",), spec.check_pad, reference.pad, probes.pad),
    Operator(
        "pad_backward",
        ("grad",),
        spec.check_pad_backward,
        reference.pad_backward,
        probes.pad_backward,
        outputs=("x_grad",),
    ),
)
