"""Modulated deformable convolution, and its two gradients."""

from opwire_kernels.operators import Operator
from opwire_kernels.ops.deform_conv import probes, reference, spec

OPERATORS = (
    Operator(
        "deform_conv2d",
        ("x", "weight", "offset", "mask", "bias"),
        spec.check_forward,
        reference.forward,
        probes.forward,
        optional_inputs=("mask", "bias"),
    ),
    Operator(
        "deform_conv2d_backward_data",
        ("x", "weight", "offset", "mask", "grad"),
        spec.check_backward_data,
        reference.backward_data,
        probes.backward_data,
        optional_inputs=("mask",),
        outputs=("x_grad", "offset_grad", "mask_grad"),
    ),
    Operator(
        "deform_conv2d_backward_filter",
        ("x", "offset", "mask", "grad"),
        spec.check_backward_filter,
        reference.backward_filter,
        probes.backward_filter,
        optional_inputs=("mask",),
    ),
)
