"""Rules and result shapes of deformable convolution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opwire_kernels import checks
from opwire_kernels.algorithms import Target
from opwire_kernels.checks import PairLike
from opwire_kernels.errors import RejectedError
from opwire_kernels.operators import Problem
from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, DType, Shape, TensorSpec
from opwire_kernels.tolerance import FLOAT_SUM, Tolerance
from opwire_kernels.window import Window, check_window

DTYPES = (FLOAT32, FLOAT16, BFLOAT16)

# Sampled values may be rounded to 16 bits before they are summed.
_TOLERANCES = {FLOAT32: FLOAT_SUM[FLOAT32], FLOAT16: Tolerance(3e-3), BFLOAT16: Tolerance(2.4e-2)}
_WORK_TO_LOCATE = 64  # One tap's corners and their factors.
_WORK_TO_SAMPLE = 16  # One channel of one tap, read or scattered.
_REFERENCE_BYTES_PER_SAMPLE = 192


@dataclass(frozen=True)
class DeformConv(Problem):
    """A position is one output pixel of one sample. Its column holds what its taps sample."""

    dtype: DType
    batch: int
    channels: int
    out_channels: int
    groups: int
    deformable_groups: int
    window: Window
    flip: bool
    result_shapes: tuple[Shape, ...] = ()

    @property
    def depth(self) -> int:
        """Channels in a deformable group."""
        return self.channels // self.deformable_groups

    @property
    def group_channels(self) -> int:
        return self.channels // self.groups

    @property
    def group_out_channels(self) -> int:
        return self.out_channels // self.groups

    @property
    def mask_channels(self) -> int:
        return self.deformable_groups * self.window.taps

    @property
    def column_size(self) -> int:
        return self.channels * self.window.taps

    @property
    def filter_size(self) -> int:
        """Weights of one output channel."""
        return self.group_channels * self.window.taps

    @property
    def weight_size(self) -> int:
        return self.out_channels * self.filter_size

    @property
    def image_size(self) -> int:
        """Elements in one sample of x."""
        return self.channels * self.window.input_pixels

    @property
    def positions(self) -> int:
        return self.batch * self.window.output_pixels

    def output_shape(self, channels: int) -> Shape:
        return (self.batch, channels, *self.window.output)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(TensorSpec(shape, self.dtype) for shape in self.result_shapes)

    @property
    def position_work(self) -> int:
        return self.mask_channels * tap_work(self.depth) + self.weight_size

    @property
    def work(self) -> int:
        moved = self.batch * self.image_size + self.weight_size
        return self.positions * self.position_work + moved + sum(y.size for y in self.outputs)

    @property
    def tolerance(self) -> Tolerance:
        return _TOLERANCES[self.dtype]

    @property
    def reference_extra_bytes(self) -> int:
        return _REFERENCE_BYTES_PER_SAMPLE * self.positions * self.column_size


def tap_work(channels: int) -> int:
    return _WORK_TO_LOCATE + channels * _WORK_TO_SAMPLE


def wants_x_grad(target: Target) -> bool:
    return "x_grad" not in target.unused_outputs


def wants_tap_grads(target: Target) -> bool:
    """The gradients of offset and mask come from one pass, so it is both or neither."""
    return not target.unused_outputs >= {"offset_grad", "mask_grad"}


def check_forward(
    x: TensorSpec,
    weight: TensorSpec,
    offset: TensorSpec,
    mask: TensorSpec | None,
    bias: TensorSpec | None,
    *,
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
    flip: bool = False,
) -> DeformConv:
    check_dtypes(x, weight=weight, offset=offset, mask=mask, bias=bias)
    problem = _check(x, "weight", weight.shape, offset, mask, stride, padding, dilation, flip)
    if bias is not None:
        checks.require_shape("bias", bias, (problem.out_channels,), "one value per output channel")
    return replace(problem, result_shapes=(problem.output_shape(problem.out_channels),))


def check_backward_data(
    x: TensorSpec,
    weight: TensorSpec,
    offset: TensorSpec,
    mask: TensorSpec | None,
    grad: TensorSpec,
    *,
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
    flip: bool = False,
) -> DeformConv:
    check_dtypes(x, weight=weight, offset=offset, mask=mask, grad=grad)
    problem = _check(x, "weight", weight.shape, offset, mask, stride, padding, dilation, flip)
    _check_grad(problem, grad)
    shapes = x.shape, offset.shape, problem.output_shape(problem.mask_channels)
    return replace(problem, result_shapes=shapes)


def check_backward_filter(
    x: TensorSpec,
    offset: TensorSpec,
    mask: TensorSpec | None,
    grad: TensorSpec,
    *,
    weight_shape: Sequence[int],
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
    flip: bool = False,
) -> DeformConv:
    check_dtypes(x, offset=offset, mask=mask, grad=grad)
    shape = tuple(weight_shape)
    problem = _check(x, "weight_shape", shape, offset, mask, stride, padding, dilation, flip)
    _check_grad(problem, grad)
    return replace(problem, result_shapes=(shape,))


def check_dtypes(x: TensorSpec, **others: TensorSpec | None) -> None:
    checks.require_dtype("x", x, DTYPES)
    for name, tensor in others.items():
        if tensor is not None:
            checks.require_same_dtype(name, tensor, "x", x)


def _check(
    x: TensorSpec,
    weight_name: str,
    weight: Shape,
    offset: TensorSpec,
    mask: TensorSpec | None,
    stride: PairLike,
    padding: PairLike,
    dilation: PairLike,
    flip: bool,
) -> DeformConv:
    checks.require_axes("x", x, ("N", "IC", "IH", "IW"))
    checks.require_filled("x", x.shape)
    batch, channels, height, width = x.shape
    groups, out_channels = check_weight(weight_name, weight, x)
    window = check_window((height, width), (weight[-2], weight[-1]), stride, padding, dilation)
    deformable_groups = _check_offset(offset, x, window)
    problem = DeformConv(
        x.dtype, batch, channels, out_channels, groups, deformable_groups, window, flip
    )
    if mask is not None:
        shape = problem.output_shape(problem.mask_channels)
        checks.require_shape("mask", mask, shape, "the shape of offset with half its channels")
    return problem


def check_weight(name: str, shape: Shape, x: TensorSpec) -> tuple[int, int]:
    """Returns the counts of groups and of output channels."""
    came = f"{name} has shape {shape}" if name == "weight" else f"{name} is {shape}"
    if len(shape) not in (4, 5):
        raise RejectedError(f"{came}; it must be [OC, IC/G, KH, KW] or [G, OC/G, IC/G, KH, KW]")
    if min(shape) < 1:
        raise RejectedError(f"{came}; every axis must have length 1 or more")
    channels, group_channels, out_channels = x.shape[1], shape[-3], math.prod(shape[:-3])
    groups, remainder = divmod(channels, group_channels)
    hint = ""
    if x.shape[3] == group_channels:
        hint = ". If x is NHWC, pass x.transpose(0, 3, 1, 2)"
    if remainder:
        raise RejectedError(
            f"{came}; its {group_channels} input channels per group must divide the "
            f"{channels} channels of x, which has shape {x.shape}{hint}"
        )
    reason = f"x has {channels} channels, which make {groups} groups of {group_channels}{hint}"
    if len(shape) == 5 and shape[0] != groups:
        raise RejectedError(f"{came}; its first axis must have length {groups}, since {reason}")
    if out_channels % groups:
        raise RejectedError(
            f"{came}; its {out_channels} output channels must be a multiple of {groups}, "
            f"since {reason}"
        )
    return groups, out_channels


def _check_offset(offset: TensorSpec, x: TensorSpec, window: Window) -> int:
    """Returns the count of deformable groups."""
    checks.require_axes("offset", offset, ("N", "DG * KH * KW * 2", "OH", "OW"))
    checks.require_filled("offset", offset.shape)
    deformable_groups, remainder = divmod(offset.shape[1], 2 * window.taps)
    if remainder:
        raise RejectedError(
            f"offset has shape {offset.shape}; its channels must be a multiple of "
            f"{2 * window.taps}, two for each tap of a {window.filter[0]}x{window.filter[1]} filter"
        )
    if x.shape[1] % deformable_groups:
        raise RejectedError(
            f"offset has shape {offset.shape}, which makes {deformable_groups} deformable groups; "
            f"their count must divide the {x.shape[1]} channels of x"
        )
    checks.require_shape(
        "offset",
        offset,
        (x.shape[0], offset.shape[1], *window.output),
        f"with the batch of x and the size of the output (image {window.input}, filter "
        f"{window.filter}, stride {window.stride}, padding {window.padding}, "
        f"dilation {window.dilation})",
    )
    return deformable_groups


def _check_grad(problem: DeformConv, grad: TensorSpec) -> None:
    shape = problem.output_shape(problem.out_channels)
    checks.require_shape("grad", grad, shape, "the shape of the convolution's result")
