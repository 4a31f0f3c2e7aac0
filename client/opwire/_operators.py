"""The operators' methods, written once for the clients and the graphs."""

import contextlib
from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeAlias, TypeVar, overload

from numpy.typing import ArrayLike, DTypeLike

from opwire._applying import Input, Result
from opwire._array_operators import ArrayOperators, TwoResults
from opwire._errors import InvalidArgument
from opwire._image_operators import Encoded, ImageOperators, ResizeMode
from opwire._wire.parameters import OPERATORS, brief, integer

Pair: TypeAlias = int | Sequence[int]
PadWidths: TypeAlias = Sequence[Sequence[int]]
PadMode: TypeAlias = Literal["constant", "replicate", "edge", "reflect", "symmetric", "wrap"]
Layout: TypeAlias = Literal["NCHW", "NHWC", "NCHW4", "NCHW44", "NCHW88", "NHWCD4"]
Activation: TypeAlias = Literal["identity", "relu", "h_swish", "sigmoid", "silu"]

_MAX_OUTPUTS = 1024

ThreeResults = TypeVar("ThreeResults")


class Operators(
    ArrayOperators[Input, Result, TwoResults],
    ImageOperators[Input, Result, Encoded],
    Generic[Input, Result, TwoResults, ThreeResults, Encoded],
):
    """A pair is (height, width), or one integer for both. docs/operators.md has the full rules."""

    def pad(
        self, x: Input, pad_width: PadWidths, *, mode: PadMode = "constant", value: float = 0
    ) -> Result:
        """Adds a border. `pad_width` has a (front, back) for every axis, the first axis first."""
        return self._one("pad", {"x": x}, pad_width=pad_width, mode=mode, value=value)

    def pad_backward(
        self, grad: Input, pad_width: PadWidths, *, mode: PadMode = "constant"
    ) -> Result:
        """The gradient of `pad` with respect to `x`."""
        return self._one("pad_backward", {"grad": grad}, pad_width=pad_width, mode=mode)

    def indexing_one_hot(self, x: Input, index: Input, axis: int) -> Result:
        """Picks the element that `index` names along `axis`, which stays with length 1."""
        return self._one("indexing_one_hot", {"x": x, "index": index}, axis=axis)

    def indexing_set_one_hot(self, x: Input, index: Input, values: Input, axis: int) -> Result:
        """A copy of `x` with `values` at the elements that `index` names along `axis`."""
        inputs = {"x": x, "index": index, "values": values}
        return self._one("indexing_set_one_hot", inputs, axis=axis)

    def resize(
        self,
        x: Input,
        size: Pair,
        *,
        mode: ResizeMode = "linear",
        layout: Layout = "NCHW",
        align_corners: bool = False,
        antialias: bool = False,
    ) -> Result:
        """Resamples a batch of images to `size`."""
        return self._one(
            "resize",
            {"x": x},
            size=size,
            mode=mode,
            layout=layout,
            align_corners=align_corners,
            antialias=antialias,
        )

    def resize_backward(
        self,
        grad: Input,
        input_size: Pair,
        *,
        mode: ResizeMode = "linear",
        layout: Layout = "NCHW",
        align_corners: bool = False,
        antialias: bool = False,
    ) -> Result:
        """The gradient of `resize` with respect to an `x` of `input_size`."""
        return self._one(
            "resize_backward",
            {"grad": grad},
            input_size=input_size,
            mode=mode,
            layout=layout,
            align_corners=align_corners,
            antialias=antialias,
        )

    def matmul(self, x1: Input, x2: Input) -> Result:
        """`x1 @ x2`, as in NumPy: batch axes broadcast, and dtypes are promoted."""
        return self._one("matmul", {"x1": x1, "x2": x2})

    def conv2d(
        self,
        x: Input,
        weight: Input,
        bias: Input | None = None,
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
    ) -> Result:
        """PyTorch's convolution, in NCHW. The count of groups follows from the shapes."""
        inputs = {"x": x, "weight": weight, "bias": bias}
        return self._one("conv2d", inputs, stride=stride, padding=padding, dilation=dilation)

    def deform_conv2d(
        self,
        x: Input,
        weight: Input,
        offset: Input,
        mask: Input | None = None,
        bias: Input | None = None,
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        flip: bool = False,
    ) -> Result:
        """Modulated deformable convolution, in NCHW. Both group counts follow from the shapes."""
        return self._one(
            "deform_conv2d",
            {"x": x, "weight": weight, "offset": offset, "mask": mask, "bias": bias},
            stride=stride,
            padding=padding,
            dilation=dilation,
            flip=flip,
        )

    def deform_conv2d_backward_data(
        self,
        x: Input,
        weight: Input,
        offset: Input,
        mask: Input | None,
        grad: Input,
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        flip: bool = False,
    ) -> ThreeResults:
        """The gradients of `deform_conv2d`: (x_grad, offset_grad, mask_grad)."""
        results: ThreeResults = self._apply(
            "deform_conv2d_backward_data",
            {"x": x, "weight": weight, "offset": offset, "mask": mask, "grad": grad},
            {"stride": stride, "padding": padding, "dilation": dilation, "flip": flip},
            3,
        )
        return results

    def deform_conv2d_backward_filter(
        self,
        x: Input,
        offset: Input,
        mask: Input | None,
        grad: Input,
        weight_shape: Sequence[int],
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        flip: bool = False,
    ) -> Result:
        """The gradient of `deform_conv2d` with respect to a `weight` of `weight_shape`."""
        return self._one(
            "deform_conv2d_backward_filter",
            {"x": x, "offset": offset, "mask": mask, "grad": grad},
            weight_shape=weight_shape,
            stride=stride,
            padding=padding,
            dilation=dilation,
            flip=flip,
        )

    def batch_conv_bias(
        self,
        x: Input,
        weight: Input,
        bias: Input | None = None,
        z: Input | None = None,
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        flip: bool = False,
        activation: Activation = "identity",
        layout: Literal["NCHW", "NCHW4"] = "NCHW",
        x_scale: float | None = None,
        weight_scale: ArrayLike | None = None,
        z_scale: float | None = None,
        out_scale: float | None = None,
    ) -> Result:
        """activation(convolution + bias + z), with a filter for each sample. int8 needs scales.

        `weight_scale` is one number, or one for each output channel.
        """
        return self._one(
            "batch_conv_bias",
            {"x": x, "weight": weight, "bias": bias, "z": z},
            stride=stride,
            padding=padding,
            dilation=dilation,
            flip=flip,
            activation=activation,
            layout=layout,
            x_scale=x_scale,
            weight_scale=weight_scale,
            z_scale=z_scale,
            out_scale=out_scale,
        )

    def cast(self, x: Input, dtype: DTypeLike, *, scale: float = 1.0, shift: float = 0.0) -> Result:
        """`x * scale + shift` in `dtype`. Integers round halves to even, and saturate."""
        return self._one("cast", {"x": x}, dtype=dtype, scale=scale, shift=shift)

    def relayout(self, x: Input, source: Layout, target: Layout) -> Result:
        """The same batch of images, stored in another layout."""
        return self._one("relayout", {"x": x}, source=source, target=target)

    @overload
    def call(
        self, name: str, /, *tensors: Input | None, outputs: Literal[1] = 1, **parameters: Any
    ) -> Result: ...
    @overload
    def call(
        self, name: str, /, *tensors: Input | None, outputs: int, **parameters: Any
    ) -> Any: ...
    def call(
        self, name: str, /, *tensors: Input | None, outputs: int = 1, **parameters: Any
    ) -> Any:
        """Runs a plug-in: an operator that the server was started with, such as "acme.nms".

        Tensors go by position, with None for an optional one. Parameters go by keyword. For an
        operator with several results, `outputs` says how many, and they come as a tuple.
        """
        _check_plugin_name(name)
        inputs = {f"#{position}": tensor for position, tensor in enumerate(tensors)}
        return self._apply(name, inputs, parameters, _output_count(name, outputs))


def _check_plugin_name(name: object) -> None:
    if isinstance(name, str) and name in OPERATORS:
        raise InvalidArgument(f"{name} is built in, and has a method of its own: use .{name}(...)")
    if not isinstance(name, str) or "." not in name or not name.isprintable():
        raise InvalidArgument(
            f"name is {brief(name)}; a plug-in's name has a dot, as in 'acme.nms'. "
            "info() lists those of the server"
        )


def _output_count(name: str, outputs: Any) -> int:
    with contextlib.suppress(TypeError, OverflowError):
        if 1 <= integer(outputs) <= _MAX_OUTPUTS:
            return integer(outputs)
    raise InvalidArgument(f"{name}: outputs is {brief(outputs)}; it must be 1 to {_MAX_OUTPUTS}")
