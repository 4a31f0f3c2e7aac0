import functools
import itertools

from opwire_kernels.operators import sample
from opwire_kernels.tensors import BFLOAT16, BOOL, FLOAT32, FLOAT64, FLOATS, UINT8, UINT16
from tests.support.cases import Case

MODES = ("constant", "replicate", "reflect", "symmetric", "wrap")

# label -> (unpadded shape, pad_width)
SHAPES = {
    "planes": ((2, 3, 23, 128), ((0, 0), (0, 0), (1, 1), (1, 1))),
    "pixels": ((2, 41, 71, 3), ((0, 0), (2, 3), (5, 2), (0, 0))),
    "one-row": ((17011,), ((301, 7),)),
    "short-rows": ((3001, 3), ((0, 0), (2, 1))),
    "first-axis": ((5, 2003), ((2, 3), (0, 0))),
    "gaps": ((4, 5, 3, 6, 7, 9), ((1, 2), (0, 0), (0, 0), (3, 0), (0, 0), (0, 4))),
    "every-axis": (
        (2, 3, 2, 3, 2, 3, 19),
        ((1, 0), (0, 2), (0, 1), (1, 1), (1, 0), (1, 0), (2, 3)),
    ),
    "copy": ((7, 1501), ((0, 0), (0, 0))),
}


def padded_shape(shape, pad_width):
    return tuple(length + sum(widths) for length, widths in zip(shape, pad_width, strict=True))


def forward(shape, pad_width, dtype, mode):
    return {
        "x": sample(shape, dtype),
        "pad_width": pad_width,
        "mode": mode,
        "value": 1 if dtype == BOOL else 3,
    }


def backward(shape, pad_width, dtype, mode):
    grad = sample(padded_shape(shape, pad_width), dtype)
    return {"grad": grad, "pad_width": pad_width, "mode": mode}


CASES = [
    Case(
        operator,
        f"{label}-{dtype}-{mode}",
        functools.partial(arguments, *SHAPES[label], dtype, mode),
    )
    for operator, arguments, labels, dtypes in (
        ("pad", forward, SHAPES, (UINT8, BFLOAT16, FLOAT32, FLOAT64)),
        ("pad", forward, ["pixels"], (BOOL, UINT16)),
        ("pad_backward", backward, SHAPES, FLOATS),
    )
    for label, dtype, mode in itertools.product(labels, dtypes, MODES)
]
