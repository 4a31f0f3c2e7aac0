"""How many bytes a program returns, which decides between one message and a stream.

Asking the server would cost every new shape a round trip. The server still checks the program and
has the last word, so a wrong answer here makes a call slower, and never wrong.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opwire import _array_results
from opwire._wire import messages
from opwire._wire.tensors import DTYPE_CODES, dtype_code, dtype_from_code

_Shape: TypeAlias = Sequence[int]
_Shapes: TypeAlias = Mapping[str, _Shape]

# Where each layout has its channel, height and width axes, and how many channels it packs last.
_NAMED_LAYOUTS = {
    "NCHW": ((1, 2, 3), 1),
    "NHWC": ((3, 1, 2), 1),
    "NCHW4": ((1, 2, 3), 4),
    "NCHW44": ((1, 2, 3), 4),
    "NCHW88": ((1, 2, 3), 8),
    "NHWCD4": ((2, 1, 3), 4),
}
_LAYOUTS = {messages.Layout.Value(f"LAYOUT_{name}"): axes for name, axes in _NAMED_LAYOUTS.items()}
_NCHW = messages.Layout.Value("LAYOUT_NCHW")
_FIXED_DTYPES = {"decode_images": DTYPE_CODES["uint8"], "image_sizes": DTYPE_CODES["int32"]}


def result_bytes(program: messages.Program) -> int | None:
    """Predicts the size of the results that come back, which leaves out the kept ones.

    Returns None if an operator has no rule here, and 0 for a program that makes no sense.
    """
    operators = {node.WhichOneof("operator") for node in program.nodes}
    if not operators <= _RULES.keys() | _array_results.OPERATORS:
        return None
    shapes: dict[str, _Shape] = {each.name: list(each.type.shape) for each in program.inputs}
    dtypes = {each.name: each.type.dtype for each in program.inputs}
    try:
        for node in program.nodes:
            operator, inputs = node.WhichOneof("operator") or "", dict(node.inputs)
            parameters = getattr(node, operator)
            given = {argument: shapes[name] for argument, name in inputs.items()}
            if operator in _array_results.OPERATORS:
                given_dtypes = {argument: dtypes[name] for argument, name in inputs.items()}
                results = _array_results.of(node, given, given_dtypes)
                for name, result in zip(node.outputs, results, strict=True):
                    shapes[name], dtypes[name] = result
                continue
            dtype = _FIXED_DTYPES.get(operator) or getattr(parameters, "dtype", None)
            dtype = dtype or _dtype(inputs, dtypes)
            for name, shape in zip(node.outputs, _RULES[operator](given, parameters), strict=True):
                shapes[name], dtypes[name] = shape, dtype
        if any(length < 0 for shape in shapes.values() for length in shape):
            return 0
        return sum(
            math.prod(shapes[result.name]) * dtype_from_code(dtypes[result.name]).itemsize
            for result in program.results
            if not result.keep
        )
    except (LookupError, TypeError, ValueError, ZeroDivisionError, ImportError):
        return 0


def _dtype(inputs: Mapping[str, str], dtypes: Mapping[str, Any]) -> Any:
    if "x1" not in inputs:
        return dtypes[inputs.get("x") or inputs["grad"]]
    first, second = (dtype_from_code(dtypes[inputs[name]]) for name in ("x1", "x2"))
    return dtype_code(np.multiply.resolve_dtypes((first, second, None))[-1])


def _dimensions(shape: _Shape, layout: Any) -> tuple[int, int, int, int]:
    (channels, height, width), pack = _LAYOUTS[layout]
    return shape[0], shape[channels] * pack, shape[height], shape[width]


def _images(layout: Any, batch: int, channels: int, height: int, width: int) -> list[_Shape]:
    axes, pack = _LAYOUTS[layout]
    shape = [batch, 0, 0, 0] + [pack] * (pack > 1)
    for axis, length in zip(axes, (channels // pack, height, width), strict=True):
        shape[axis] = length
    return [shape]


def _padded(shape: _Shape, pad: Any, sign: int) -> list[_Shape]:
    widths = zip(shape, pad.pad_width, strict=True)
    return [[length + sign * (width.front + width.back) for length, width in widths]]


def _picked(given: _Shapes, one_hot: Any) -> list[_Shape]:
    shape = list(given["x"])
    shape[one_hot.axis] = 1
    return [shape]


def _resized(shape: _Shape, layout: Any, size: messages.Pair) -> list[_Shape]:
    return _images(layout, *_dimensions(shape, layout)[:2], size.height, size.width)


def _data_gradients(given: _Shapes, _: Any) -> list[_Shape]:
    batch, channels, *size = given["offset"]
    return [given["x"], given["offset"], [batch, channels // 2, *size]]


def _multiplied(given: _Shapes, _: Any) -> list[_Shape]:
    x1, x2 = given["x1"], given["x2"]
    columns = x2[-1:] if len(x2) > 1 else []
    return [[*np.broadcast_shapes(x1[:-2], x2[:-2]), *x1[-2:-1], *columns]]


def _convolved(given: _Shapes, conv: Any, layout: Any, weight: _Shape) -> list[_Shape]:
    def length(side: str, image: int, kernel: int) -> int:
        stride, padding, dilation = (
            int(getattr(pair, side)) for pair in (conv.stride, conv.padding, conv.dilation)
        )
        return (image + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1

    x = given["x"]
    size = length("height", x[2], weight[2]), length("width", x[3], weight[3])
    return _images(layout, x[0], weight[0], *size)


# From the shapes of an operator's inputs, and its parameters, to the shapes of its outputs.
_RULES: dict[str, Callable[[_Shapes, Any], list[_Shape]]] = {
    "pad": lambda given, pad: _padded(given["x"], pad, 1),
    "pad_backward": lambda given, pad: _padded(given["grad"], pad, -1),
    "indexing_one_hot": _picked,
    "indexing_set_one_hot": lambda given, _: [given["x"]],
    "resize": lambda given, to: _resized(given["x"], to.layout, to.size),
    "resize_backward": lambda given, to: _resized(given["grad"], to.layout, to.input_size),
    "deform_conv2d": lambda given, _: [[given["x"][0], given["weight"][0], *given["offset"][2:]]],
    "deform_conv2d_backward_data": _data_gradients,
    "deform_conv2d_backward_filter": lambda _, conv: [list(conv.weight_shape)],
    "batch_conv_bias": lambda given, conv: _convolved(
        given, conv, conv.layout, given["weight"][1:]
    ),
    "conv2d": lambda given, conv: _convolved(given, conv, _NCHW, given["weight"]),
    "matmul": _multiplied,
    "decode_images": lambda given, to: [
        [*given["lengths"], to.size.height, to.size.width, to.channels]
    ],
    "image_sizes": lambda given, _: [[*given["lengths"], 2]],
    "cast": lambda given, _: [given["x"]],
    "relayout": lambda given, move: _images(move.target, *_dimensions(given["x"], move.source)),
}
