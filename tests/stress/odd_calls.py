"""Seeded calls of every operator, legal but odd: a few axes are very long, and the rest short."""

import math
import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from opwire_kernels.errors import RejectedError
from opwire_kernels.families import operators
from opwire_kernels.layouts import LAYOUTS
from opwire_kernels.ops import arrays as array_family
from opwire_kernels.ops import images as image_family
from opwire_kernels.ops.arrays.definitions import ListOperator
from opwire_kernels.tensors import ALL_DTYPES, FLOAT32, FLOATS, INT8, INT32, INT64, MAX_RANK, spec
from opwire_kernels.window import MAX_STEP
from tests.stress.odd_array_calls import array_call

ARRAY_OPERATORS = [operator.name for operator in array_family.OPERATORS]
# Image files never hold the device: they go to the codec pool, which tests/images covers.
_ON_THE_POOL = [operator.name for operator in image_family.OPERATORS]
OPERATORS = [name for name in operators() if name not in _ON_THE_POOL]
VALUES = ("normal", "normal", "denormal", "denormal in the second half")
_PATTERN = 4093  # Data repeats after so many elements, which makes it quickly.
_SHORT = (1, 1, 1, 1, 2, 3, 4, 7)


@dataclass(frozen=True)
class OddCall:
    operator: str
    arguments: dict  # The client's keywords, with a TensorSpec for each tensor.
    values: str = "normal"  # Of the first float tensor.

    def __str__(self):
        def spell(value):
            if isinstance(value, list) and hasattr(value[0], "shape"):
                return f"[{spell(value[0])}, and {len(value) - 1} more]"
            return f"{value.dtype}{list(value.shape)}" if hasattr(value, "shape") else repr(value)

        given = (f"{name}={spell(value)}" for name, value in self.arguments.items() if value)
        return f"{self.operator}({', '.join(given)}), {self.values}"

    def split(self):
        """The inputs' TensorSpecs, and the parameters."""
        return operators()[self.operator].split(self.arguments)

    def arrays(self):
        """An array, or None, for each input."""
        operator, specs = operators()[self.operator], self.split()[0]
        if isinstance(operator, ListOperator):
            operator = operator.of_length(len(specs))
        tensors = dict(zip(operator.inputs, specs, strict=True))
        arrays = {name: tensor and self._array(name, tensor) for name, tensor in tensors.items()}
        first = next(iter(arrays.values()))
        if self.values != "normal" and first.dtype in FLOATS:
            start = first.size // 2 if "half" in self.values else 0
            first.reshape(-1)[start:] = ml_dtypes.finfo(first.dtype).smallest_normal / 8
        return arrays

    def _array(self, name, tensor):
        generator = np.random.default_rng(0)
        if name in ("index", "indices"):
            x = self.arguments.get("x")
            length = x.shape[self.arguments["axis"]] if x else self.arguments["classes"]
            pattern = generator.integers(0, length, _PATTERN)
        elif tensor.dtype in FLOATS:
            pattern = generator.standard_normal(_PATTERN)
        else:
            pattern = generator.integers(0, 100, _PATTERN)
        repeated = np.tile(pattern.astype(tensor.dtype), tensor.size // _PATTERN + 1)
        return repeated[: tensor.size].reshape(tensor.shape)


class Draw(random.Random):
    def __init__(self, seed, most_bytes):
        super().__init__(seed)
        self._bits = math.log2(most_bytes)

    def lengths(self, count):
        """Usually one or two of them are long."""
        lengths = [self.choice(_SHORT) for _ in range(count)]
        long = self.sample(range(count), min(count, self.choice((1, 1, 2, 2, 3, count))))
        bits = self._bits * self.uniform(0.6, 1) - math.log2(math.prod(lengths))
        shares = [self.uniform(0.2, 1) for _ in long]
        for axis, share in zip(long, shares, strict=True):
            length = 2 ** (max(bits, 0) * share / sum(shares))
            lengths[axis] *= self.choice((int(length), 2 ** int(math.log2(length))))
        return lengths

    def batch(self, length):
        return 0 if self.random() < 0.04 else length

    def step(self):
        return self.choice((1, 1, 1, 2, 3, min(int(2 ** self.uniform(0, 32)), MAX_STEP)))

    def window(self, filter_size, output):
        """The image's size and the parameters that give about this output."""
        axes = []
        for taps, outputs in zip(filter_size, output, strict=True):
            stride, dilation = self.choice((self.step(), self.step(), taps)), self.step()
            span = (taps - 1) * dilation + 1
            padded = (outputs - 1) * stride + span
            image = self.choice((padded, padded, min(padded, self.choice(_SHORT))))
            padding = (padded - image + 1) // 2
            outputs = (image + 2 * padding - span) // stride + 1
            axes.append((image, outputs, stride, padding, dilation))
        image, output, stride, padding, dilation = zip(*axes, strict=True)
        return image, output, {"stride": stride, "padding": padding, "dilation": dilation}


def _batch_conv(draw, name):
    batch, groups, channels, filters, *sizes = draw.lengths(8)
    image, _, window = draw.window(sizes[:2], sizes[2:])
    dtype, layout = draw.choice(((FLOAT32, "NCHW"), (INT8, "NCHW"), (INT8, "NCHW4")))
    storage, batch = LAYOUTS[layout], draw.batch(batch)
    channels, filters = channels * storage.pack, filters * storage.pack
    scales = dict.fromkeys(("x_scale", "weight_scale", "out_scale") if dtype == INT8 else (), 0.1)
    return {
        "x": spec(storage.shape(batch, groups * channels, *image), dtype),
        "weight": spec((batch, *storage.shape(groups * filters, channels, *sizes[:2])), dtype),
        "layout": layout,
        "activation": draw.choice(("identity", "h_swish", "sigmoid", "silu")),
        **window,
        **scales,
    }


def _deform_conv(draw, name):
    batch, groups, channels, filters, *sizes = draw.lengths(8)
    image, output, window = draw.window(sizes[:2], sizes[2:])
    dtype, batch = draw.choice((FLOAT32, *FLOATS[:3])), draw.batch(batch)
    taps = draw.choice((1, 1, groups, channels, groups * channels)) * sizes[0] * sizes[1]
    weight_shape = groups * filters, channels, *sizes[:2]
    arguments = {
        "x": spec((batch, groups * channels, *image), dtype),
        "offset": spec((batch, 2 * taps, *output), dtype),
        "mask": draw.choice((None, spec((batch, taps, *output), dtype))),
        **window,
    }
    if "backward" in name:
        arguments["grad"] = spec((batch, groups * filters, *output), dtype)
    else:
        arguments["bias"] = draw.choice((None, spec(groups * filters, dtype)))
    if name.endswith("filter"):
        return {**arguments, "weight_shape": weight_shape}
    return {**arguments, "weight": spec(weight_shape, dtype)}


def _conv2d(draw, name):
    arguments = _deform_conv(draw, name)
    return {key: value for key, value in arguments.items() if key not in ("offset", "mask")}


def _matmul(draw, name):
    m, n, k, *batch = draw.lengths(draw.randint(3, MAX_RANK + 1))
    pairs = [draw.choice(((length, length), (length, 1), (1, length))) for length in batch]
    dtype = draw.choice((FLOAT32, draw.choice(FLOATS), draw.choice(ALL_DTYPES)))
    x1 = spec((*(first for first, _ in pairs), m, k), dtype)
    other = draw.choice((dtype, dtype, draw.choice(ALL_DTYPES)))
    return {"x1": x1, "x2": spec((*(second for _, second in pairs), k, n), other)}


def _resize(draw, name):
    batch, channels, *large = draw.lengths(4)
    other = [draw.choice((draw.choice(_SHORT), n, n // 3 + 1, n + 1, *large)) for n in large]
    source, target = draw.sample((large, other), 2)
    layout = draw.choice(("NCHW", "NHWC", draw.choice(list(LAYOUTS))))
    shape = LAYOUTS[layout].shape(draw.batch(batch), channels * LAYOUTS[layout].pack, *source)
    tensor, size = ("grad", "input_size") if "backward" in name else ("x", "size")
    return {
        tensor: spec(shape, draw.choice((FLOAT32, draw.choice(ALL_DTYPES)))),
        size: tuple(target),
        "mode": draw.choice(("nearest", "linear", "cubic", "lanczos4", "area")),
        "layout": layout,
        **draw.choice(({}, {}, {"antialias": True}, {"align_corners": True})),
    }


def _pad(draw, name):
    padded = draw.lengths(draw.randint(1, MAX_RANK))
    inner = [draw.choice((1, n, n // 2 + 1, n // 3 + 1, max(n - 2, 1))) for n in padded]
    fronts = [draw.choice((0, n - m, (n - m) // 2)) for n, m in zip(padded, inner, strict=True)]
    widths = [(front, n - m - front) for n, m, front in zip(padded, inner, fronts, strict=True)]
    tensor, shape = ("grad", padded) if "backward" in name else ("x", inner)
    return {
        tensor: spec((draw.batch(shape[0]), *shape[1:]), draw.choice(ALL_DTYPES)),
        "pad_width": widths,
        "mode": draw.choice(("constant", "replicate", "replicate", "reflect", "wrap", "symmetric")),
    }


def _one_hot(draw, name):
    shape = draw.lengths(draw.randint(2, MAX_RANK))
    axis, dtype = draw.randrange(len(shape)), draw.choice(ALL_DTYPES)
    index = spec((*shape[:axis], *shape[axis + 1 :]), draw.choice((INT32, INT64)))
    arguments = {"x": spec(tuple(shape), dtype), "index": index, "axis": axis}
    if "set" in name:
        arguments["values"] = spec((*shape[:axis], 1, *shape[axis + 1 :]), dtype)
    return arguments


def _cast(draw, name):
    x = spec(tuple(draw.lengths(draw.randint(1, MAX_RANK))), draw.choice(ALL_DTYPES))
    return {"x": x, "dtype": draw.choice(ALL_DTYPES).name, "scale": draw.choice((1.0, 0.7))}


def _relayout(draw, name):
    batch, channels, *size = draw.lengths(4)
    source, target = draw.choices(list(LAYOUTS.values()), (4, 4, 1, 1, 1, 1), k=2)
    shape = source.shape(batch, channels * max(source.pack, target.pack), *size)
    return {"x": spec(shape, draw.choice(ALL_DTYPES)), "source": source.name, "target": target.name}


_FAMILIES = {
    "batch_conv": _batch_conv,
    "deform_conv": _deform_conv,
    "conv2d": _conv2d,
    "matmul": _matmul,
    "resize": _resize,
    "pad": _pad,
    "one_hot": _one_hot,
    "cast": _cast,
    "relayout": _relayout,
}


def odd_calls(operator, seed, most_bytes, most_work):
    """Endless calls that pass their checks, with at most so many bytes of inputs and results."""
    if operator in ARRAY_OPERATORS:
        make = array_call
    else:
        make = next(make for word, make in _FAMILIES.items() if word in operator)
    draw = Draw(f"{operator} {seed}", most_bytes)
    while True:
        call = OddCall(operator, make(draw, operator), draw.choice(VALUES))
        inputs, parameters = call.split()
        try:
            problem = operators()[operator].problem(inputs, parameters)
        except RejectedError:
            continue
        size = sum(tensor.nbytes for tensor in (*inputs, *problem.outputs) if tensor)
        if size <= most_bytes and problem.work <= most_work:
            yield call
