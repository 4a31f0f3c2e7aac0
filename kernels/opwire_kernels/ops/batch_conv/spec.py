"""Rules and result shapes of batch convolution."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from opwire_kernels import checks
from opwire_kernels.checks import PairLike
from opwire_kernels.errors import RejectedError
from opwire_kernels.layouts import Layout, find_layout
from opwire_kernels.operators import Problem
from opwire_kernels.tensors import FLOAT32, INT8, INT32, Array, DType, TensorSpec
from opwire_kernels.tolerance import EXACT, FLOAT_SUM, OFF_BY_ONE, Tolerance
from opwire_kernels.window import Window, check_window

# Kernels know an activation by its position here.
ACTIVATIONS = ("identity", "relu", "h_swish", "sigmoid", "silu")

_SUM_DTYPES = {INT8: INT32, FLOAT32: FLOAT32}
_NORMAL = np.finfo(np.float32)
# Each tap has a fixed cost, so `work` counts at least this many pixels for it.
_LEAST_PIXELS_PER_TAP = 32


class Scales(NamedTuple):
    """The real value of 1 in an integer sum, in `z`, and in the result."""

    sum: np.float32  # The largest, if each channel has its own.
    z: np.float32
    out: np.float32


_UNSCALED = Scales(np.float32(1), np.float32(1), np.float32(1))


class Walk(NamedTuple):
    """Along one axis, tap k of output o reads the image at `origin + o * stride + k * step`."""

    origin: int
    stride: int
    step: int


@dataclass(frozen=True)
class BatchConv(Problem):
    """Kernels see each group of each sample as a convolution of its own."""

    result: TensorSpec
    layout: Layout
    window: Window
    flip: bool
    groups: int
    in_channels: int  # of one group
    out_channels: int  # of one group
    bias_per_element: bool
    activation: str
    scales: Scales
    channel_scales: bytes  # A float32 `sum` for each output channel, or empty if they share one.

    @property
    def sum_scales(self) -> Array:
        """One for each output channel, or one for all."""
        return np.frombuffer(self.channel_scales or self.scales.sum.tobytes(), FLOAT32)

    @functools.cached_property
    def cache_key(self) -> Self:
        """The problem without its `channel_scales`, which are too large for a cache to keep."""
        return dataclasses.replace(self, channel_scales=b"")

    @property
    def quantised(self) -> bool:
        return self.result.dtype == INT8

    @property
    def sum_dtype(self) -> DType:
        return _SUM_DTYPES[self.result.dtype]

    @property
    def convolutions(self) -> int:
        return self.result.shape[0] * self.groups

    @property
    def depth(self) -> int:
        """Products in one sum."""
        return self.in_channels * self.window.taps

    def walk(self, axis: int) -> Walk:
        """With `flip`, the taps start at the far end of the window and step backwards."""
        window = self.window
        origin, step = -window.padding[axis], window.dilation[axis]
        if self.flip:
            origin, step = origin + (window.filter[axis] - 1) * step, -step
        return Walk(origin, window.stride[axis], step)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (self.result,)

    @property
    def work(self) -> int:
        image = self.convolutions * self.in_channels * self.window.input_pixels
        pixels = max(self.window.output_pixels, _LEAST_PIXELS_PER_TAP)
        return self.result.size * (self.depth + 1) + image + self.convolutions * self.depth * pixels

    @property
    def tolerance(self) -> Tolerance:
        if not self.quantised:
            return FLOAT_SUM[FLOAT32]
        return OFF_BY_ONE if self.activation in ("sigmoid", "silu") else EXACT

    @property
    def reference_extra_bytes(self) -> int:
        """For the elements of x under the filter, over all its positions."""
        return 16 * self.convolutions * self.depth * self.window.output_pixels


def check(
    x: TensorSpec,
    weight: TensorSpec,
    bias: TensorSpec | None,
    z: TensorSpec | None,
    *,
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
    flip: bool = False,
    activation: str = "identity",
    layout: str = "NCHW",
    x_scale: float | None = None,
    weight_scale: float | Sequence[float] | None = None,
    z_scale: float | None = None,
    out_scale: float | None = None,
) -> BatchConv:
    checks.require_choice("activation", activation, ACTIVATIONS)
    storage = find_layout("layout", layout, ("NCHW", "NCHW4"))
    _check_dtypes(x, weight, bias, z, storage)
    batch, channels, height, width = _check_image(x, storage)
    filters, in_channels = _check_weight(weight, batch, storage)
    groups = _count_groups(weight, channels, in_channels, filters)
    filter_size = weight.shape[3], weight.shape[4]
    window = check_window((height, width), filter_size, stride, padding, dilation)
    result = TensorSpec(storage.shape(batch, filters, *window.output), x.dtype)
    if bias is not None:
        _check_bias(bias, result, filters, storage)
    if z is not None:
        checks.require_shape("z", z, result.shape, "the shape of the result")
    given = {
        "x_scale": x_scale,
        "weight_scale": weight_scale,
        "z_scale": z_scale,
        "out_scale": out_scale,
    }
    scales, channel_scales = (
        _check_scales(given, filters, z is not None) if x.dtype == INT8 else _refuse_scales(given)
    )
    return BatchConv(
        result,
        storage,
        window,
        flip,
        groups,
        in_channels,
        filters // groups,
        bias_per_element=bias is not None and bias.shape == result.shape,
        activation=activation,
        scales=scales,
        channel_scales=channel_scales,
    )


def _check_dtypes(
    x: TensorSpec, weight: TensorSpec, bias: TensorSpec | None, z: TensorSpec | None, layout: Layout
) -> None:
    checks.require_dtype("x", x, tuple(_SUM_DTYPES))
    if x.dtype == FLOAT32 and layout.pack > 1:
        raise RejectedError(f"layout is {layout.name!r}; for float32 x it must be 'NCHW'")
    checks.require_same_dtype("weight", weight, "x", x)
    if bias is not None:
        checks.require_dtype("bias", bias, (_SUM_DTYPES[x.dtype],))
    if z is not None:
        checks.require_same_dtype("z", z, "x", x)


def _check_image(x: TensorSpec, layout: Layout) -> tuple[int, int, int, int]:
    if layout.pack == 1 and x.rank == 5 and x.shape[-1] == 4:
        raise RejectedError(
            f"x has shape {x.shape}; in layout NCHW it must be [N, C, H, W]. "
            "If its channels are packed, pass layout='NCHW4'"
        )
    return layout.check("x", x)


def _check_weight(weight: TensorSpec, batch: int, layout: Layout) -> tuple[int, int]:
    """Returns OC and IC/G."""
    packed = layout.pack > 1
    axes = ("N", "OC", "IC/G/4", "KH", "KW", "4") if packed else ("N", "OC", "IC/G", "KH", "KW")
    checks.require_axes("weight", weight, axes)
    came = f"weight has shape {weight.shape}"
    if packed and weight.shape[-1] != layout.pack:
        raise RejectedError(f"{came}; in layout NCHW4 it must be [{', '.join(axes)}]")
    checks.require_filled("weight", weight.shape)
    samples, filters, packs = weight.shape[:3]
    if samples != batch:
        raise RejectedError(f"{came}; its N must be {batch}, one filter for each sample of x")
    if filters % layout.pack:
        raise RejectedError(f"{came}; in layout NCHW4 its OC, {filters}, must be a multiple of 4")
    return filters, packs * layout.pack


def _count_groups(weight: TensorSpec, channels: int, in_channels: int, filters: int) -> int:
    groups, left_over = divmod(channels, in_channels)
    if left_over:
        raise RejectedError(
            f"weight has shape {weight.shape}; its {in_channels} input channels must divide the "
            f"{channels} of x, which are on axis 1"
        )
    if filters % groups:
        raise RejectedError(
            f"weight has shape {weight.shape}, which parts the {channels} channels of x into "
            f"{groups} groups; its OC, {filters}, must be a multiple of that"
        )
    return groups


def _check_bias(bias: TensorSpec, result: TensorSpec, filters: int, layout: Layout) -> None:
    vector, broadcast = (filters,), layout.shape(1, filters, 1, 1)
    if bias.shape not in (vector, broadcast, result.shape):
        raise RejectedError(
            f"bias has shape {bias.shape}; it must be {vector} or {broadcast}, one value for each "
            f"output channel, or {result.shape}, the shape of the result"
        )


def _refuse_scales(scales: Mapping[str, Any]) -> tuple[Scales, bytes]:
    for name, value in scales.items():
        if value is not None:
            came = "a sequence" if np.ndim(value) else value
            raise RejectedError(f"{name} is {came}; it must be left out, since x is float32")
    return _UNSCALED, b""


def _check_scales(scales: Mapping[str, Any], filters: int, with_z: bool) -> tuple[Scales, bytes]:
    """Returns `BatchConv.scales` and `BatchConv.channel_scales`."""
    x = _scale("x_scale", scales["x_scale"])
    weight = _weight_scales(scales["weight_scale"], filters)
    out = _scale("out_scale", scales["out_scale"])
    z = _scale("z_scale", scales["z_scale"]) if with_z else _UNSCALED.z
    # float64 holds a product exactly, so it is rounded once.
    sums = _positive_normal("x_scale * weight_scale", float(x) * weight.astype(np.float64))
    return Scales(sums.max(), z, out), sums.tobytes() if sums.ndim else b""


def _weight_scales(value: Any, filters: int) -> Array:
    shape = np.shape(value)
    if not shape:
        return np.asarray(_scale("weight_scale", value))
    if shape != (filters,):
        raise RejectedError(
            f"weight_scale has shape {shape}; it must be one number, "
            f"or a sequence of {filters}, one for each output channel"
        )
    return _positive_normal("weight_scale", np.asarray(value))


def _scale(name: str, value: float | None) -> np.float32:
    if value is None:
        raise RejectedError(f"{name} is missing; it must be a positive number, since x is int8")
    if np.ndim(value):
        raise RejectedError(f"{name} is a sequence; it must be one number")
    return np.float32(_positive_normal(name, np.asarray(value)).item())


def _positive_normal(name: str, values: Array) -> Array:
    """Rounds one number, or a vector, to float32."""
    with np.errstate(over="ignore", under="ignore"):
        rounded = values.astype(FLOAT32)
    legal = (rounded >= _NORMAL.smallest_normal) & (rounded <= _NORMAL.max)
    if not legal.all():
        first = legal.argmin()
        index = f"[{first}]" if values.ndim else ""
        raise RejectedError(
            f"{name}{index} is {values.flat[first]}; it must be a positive normal float32, "
            f"{_NORMAL.smallest_normal:.4g} to {_NORMAL.max:.4g}"
        )
    return rounded
