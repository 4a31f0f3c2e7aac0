"""Ordinary convolution, by PyTorch's rules."""

from opwire_kernels.operators import Operator
from opwire_kernels.ops.conv2d import probes, reference, spec

OPERATORS = (
    Operator(
        "conv2d",
        ("x", "weight", "bias"),
        spec.check,
        reference.convolve,
        probes.calls,
        optional_inputs=("bias",),
    ),
)
