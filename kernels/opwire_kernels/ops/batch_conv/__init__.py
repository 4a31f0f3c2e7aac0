"""Convolution with one filter per sample, and a fused bias, residual and activation."""

from opwire_kernels.operators import Operator
from opwire_kernels.ops.batch_conv import probes, reference, spec

OPERATORS = (
    Operator(
        "batch_conv_bias",
        ("x", "weight", "bias", "z"),
        spec.check,
        reference.convolve,
        probes.calls,
        optional_inputs=("bias", "z"),
    ),
)
