import functools
import itertools

from opwire_kernels.layouts import LAYOUTS
from opwire_kernels.operators import sample
from opwire_kernels.ops.convert.spec import COMMON_DTYPES
from opwire_kernels.tensors import (
    ALL_DTYPES,
    BFLOAT16,
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT8,
    UINT16,
)
from tests.support.cases import Case

# (source, target, (N, C, H, W)): square, thin and tiny matrices, aligned and not, and long cells.
CHANGES = [
    ("NCHW", "NHWC", (2, 144, 12, 12)),
    ("NHWC", "NCHW", (2, 131, 9, 15)),
    ("NHWC", "NCHW", (1, 70, 11, 13)),
    ("NCHW", "NHWC", (1, 48, 20, 20)),
    ("NHWC", "NCHW", (2, 80, 7, 7)),
    ("NCHW", "NHWC", (2, 3, 80, 77)),
    ("NHWC", "NCHW", (2, 3, 80, 77)),
    ("NCHW", "NHWC", (301, 2, 1, 3)),
    ("NCHW", "NCHW4", (1, 8, 67, 63)),
    ("NCHW44", "NCHW", (1, 8, 64, 65)),
    ("NHWC", "NCHW4", (2, 40, 13, 11)),
    ("NCHW4", "NHWC", (2, 40, 13, 11)),
    ("NCHW4", "NHWCD4", (2, 20, 13, 11)),
    ("NCHW88", "NHWCD4", (2, 24, 5, 37)),
    ("NCHW4", "NCHW44", (2, 8, 5, 7)),
]
# The general kernel reads every dtype and writes every dtype, from integers and from floats.
PAIRS = dict.fromkeys(
    [
        *itertools.product(COMMON_DTYPES, repeat=2),
        *itertools.product(ALL_DTYPES, [FLOAT64]),
        *itertools.product([INT64, FLOAT64], ALL_DTYPES),
    ]
)


def cast(source, target):
    return {"x": sample((3, 5903), source), "dtype": target.name, "scale": 37.3, "shift": -0.7}


def relayout(source, target, dimensions, dtype):
    x = sample(LAYOUTS[source].shape(*dimensions), dtype)
    return {"x": x, "source": source, "target": target}


CASES = [
    Case("cast", f"{source}-{target}", functools.partial(cast, source, target))
    for source, target in PAIRS
] + [
    Case(
        "relayout",
        "-".join(map(str, (*change, dtype))),
        functools.partial(relayout, *change, dtype),
    )
    for change, dtype in [
        *itertools.product(CHANGES, (UINT8, BFLOAT16, FLOAT32, FLOAT64)),
        *itertools.product(CHANGES[:1], (BOOL, UINT16)),
    ]
]
