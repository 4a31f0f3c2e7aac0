"""Rules and result shapes of resizing."""

import functools
import math
from dataclasses import dataclass

from opwire_kernels import checks
from opwire_kernels.checks import Pair, PairLike
from opwire_kernels.errors import RejectedError
from opwire_kernels.layouts import LAYOUTS, Layout, find_layout
from opwire_kernels.operators import Problem
from opwire_kernels.ops.resize import axes, stages
from opwire_kernels.ops.resize.axes import Axis
from opwire_kernels.ops.resize.stages import Stage
from opwire_kernels.tensors import (
    ALL_DTYPES,
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    UINT8,
    UINT16,
    TensorSpec,
    ceil_div,
)
from opwire_kernels.tolerance import EXACT, FLOAT_SUM, OFF_BY_ONE, Tolerance

GRADIENT_DTYPES = (FLOAT32, FLOAT16, BFLOAT16)
DTYPES = (*GRADIENT_DTYPES, INT8, UINT8, INT16, UINT16)  # The nearest modes copy any other too.
NEAREST_MODES = ("nearest", "nearest-exact")
MODES = (*NEAREST_MODES, "linear", "cubic", "lanczos4", "area")
_OTHER_NAMES = {"bilinear": "linear", "bicubic": "cubic"}
_FLAG_MODES = {"align_corners": ("linear", "cubic"), "antialias": ("linear", "cubic", "area")}
_IMAGE_CHANNELS = (1, 3, 4)

_MOST_FIXED_TAPS = 8  # The reference lists them all, even on an axis that is shorter.


@dataclass(frozen=True)
class Resize(Problem):
    """Either direction. `source` is `x` or `grad`; the two sizes are those of the forward call."""

    source: TensorSpec
    layout: Layout
    input_size: Pair
    output_size: Pair
    mode: str
    align_corners: bool
    antialias: bool
    backward: bool

    @property
    def copies(self) -> bool:
        return self.mode in NEAREST_MODES and not self.backward

    @property
    def area_takes_pairs(self) -> bool:
        """If either axis grows, plain `area` reads two pixels along each, as OpenCV does."""
        grows = any(new > old for old, new in zip(self.input_size, self.output_size, strict=True))
        return grows and not self.antialias

    @functools.cached_property
    def whole(self) -> Stage:
        shape = self.source.shape
        height, width = self.layout.axes.index("H"), self.layout.axes.index("W")
        rows, columns = map(self._axis, self.input_size, self.output_size)
        if self.backward:
            rows, columns = rows.transpose(), columns.transpose()
        outer, middle, inner = shape[:height], shape[height + 1 : width], shape[width + 1 :]
        return Stage(math.prod(outer), rows, math.prod(middle), columns, math.prod(inner))

    @functools.cached_property
    def result(self) -> TensorSpec:
        batch, channels, _, _ = self.layout.dimensions(self.source.shape)
        size = self.input_size if self.backward else self.output_size
        return TensorSpec(self.layout.shape(batch, channels, *size), self.source.dtype)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (self.result,)

    @property
    def work(self) -> int:
        if not self.source.size:
            return 0
        return self.source.size + self.result.size + stages.work(self.whole)

    @property
    def tolerance(self) -> Tolerance:
        if self.copies:
            return EXACT
        return FLOAT_SUM.get(self.source.dtype, OFF_BY_ONE)

    @property
    def reference_extra_bytes(self) -> int:
        """A float64 for each product, and a dozen for each weight."""
        if not self.source.size:
            return 0
        both = self.whole.rows, self.whole.columns
        weights = [max(axis.targets * axis.taps, _MOST_FIXED_TAPS * axis.outputs) for axis in both]
        density = max(map(ceil_div, weights, map(max, self.input_size, self.output_size)))
        return 8 * (density * max(self.source.size, self.result.size) + 12 * max(weights))

    def _axis(self, inputs: int, outputs: int) -> Axis:
        if self.mode in NEAREST_MODES or inputs == outputs:  # An unchanged axis is only copied.
            return axes.nearest(inputs, outputs, exact=self.mode == "nearest-exact")
        if self.mode == "area":
            return axes.area(inputs, outputs, mixed=self.area_takes_pairs)
        if self.antialias:
            return axes.antialiased(inputs, outputs, self.mode)
        return axes.interpolated(inputs, outputs, self.mode, align_corners=self.align_corners)


def check_forward(
    x: TensorSpec,
    *,
    size: PairLike,
    mode: str = "linear",
    layout: str = "NCHW",
    align_corners: bool = False,
    antialias: bool = False,
) -> Resize:
    mode = _check_mode(mode, align_corners=align_corners, antialias=antialias)
    _check_dtype(x, mode)
    found = find_layout("layout", layout)
    sizes = _image_size("x", x, found), checks.pair("size", size, minimum=1)
    return Resize(x, found, *sizes, mode, align_corners, antialias, backward=False)


def check_backward(
    grad: TensorSpec,
    *,
    input_size: PairLike,
    mode: str = "linear",
    layout: str = "NCHW",
    align_corners: bool = False,
    antialias: bool = False,
) -> Resize:
    checks.require_dtype("grad", grad, GRADIENT_DTYPES)
    mode = _check_mode(mode, align_corners=align_corners, antialias=antialias)
    found = find_layout("layout", layout)
    sizes = checks.pair("input_size", input_size, minimum=1), _image_size("grad", grad, found)
    return Resize(grad, found, *sizes, mode, align_corners, antialias, backward=True)


def _check_dtype(x: TensorSpec, mode: str) -> None:
    if mode in NEAREST_MODES:
        checks.require_dtype("x", x, ALL_DTYPES)
    elif x.dtype.kind in "bi" and x.dtype not in DTYPES:
        raise RejectedError(
            f"x has dtype {x.dtype}; in mode {mode!r} it must be {checks.either(DTYPES)}. "
            "For a label map or a mask, pass mode='nearest-exact' or 'nearest'"
        )
    else:
        checks.require_dtype("x", x, DTYPES)


def _check_mode(mode: str, **flags: bool) -> str:
    """Returns the mode's name in MODES."""
    checks.require_choice("mode", mode, (*MODES, *_OTHER_NAMES))
    mode = _OTHER_NAMES.get(mode, mode)
    if all(flags.values()):
        raise RejectedError("align_corners and antialias are both set; at most one may be")
    for name, is_set in flags.items():
        if is_set and mode not in _FLAG_MODES[name]:
            raise RejectedError(
                f"{name} is set with mode {mode!r}; it needs mode "
                f"{checks.either(map(repr, _FLAG_MODES[name]))}"
            )
    return mode


def _image_size(name: str, tensor: TensorSpec, layout: Layout) -> Pair:
    if advice := _layout_advice(name, tensor, layout):
        raise RejectedError(
            f"{name} has shape {tensor.shape}; in layout {layout.name} it must be "
            f"[{', '.join(layout.axes)}]. {advice}"
        )
    _, _, height, width = layout.check(name, tensor)
    return height, width


def _layout_advice(name: str, tensor: TensorSpec, layout: Layout) -> str | None:
    """What the caller may have meant by a shape that the layout cannot have."""
    if layout.pack > 1:
        unpacked = tensor.rank == 4 and tensor.shape[-1] != layout.pack
        return "For unpacked channels, pass layout='NCHW' or 'NHWC'" if unpacked else None
    if tensor.rank == 2:
        index = "None, None" if layout.name == "NCHW" else "None, :, :, None"
        return f"For one [H, W] image, add the batch and channel axes: {name}[{index}]"
    if tensor.rank == 3 and tensor.shape[-1] in _IMAGE_CHANNELS:
        return f"For one [H, W, C] image, add the batch axis: {name}[None], with layout='NHWC'"
    if tensor.rank == 3 and tensor.shape[0] in _IMAGE_CHANNELS:
        return f"For one [C, H, W] image, add the batch axis: {name}[None], with layout='NCHW'"
    if tensor.rank == 5 and tensor.shape[-1] > 1:
        packed = [repr(other.name) for other in LAYOUTS.values() if other.pack == tensor.shape[-1]]
        return f"For packed channels, pass layout={checks.either(packed)}" if packed else None
    return None
