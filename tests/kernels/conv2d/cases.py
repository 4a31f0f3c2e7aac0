import functools
import itertools

from opwire_kernels.operators import sample
from opwire_kernels.ops.deform_conv.spec import DTYPES
from tests.support.cases import Case

LAYERS = {
    "deep": {"shape": (2, 24, 9, 7), "filters": 19, "size": (2, 3), "padding": 1},
    "odd": {"shape": (3, 3, 13, 15), "filters": 5, "stride": (2, 1), "padding": (0, 2)},
    "grouped": {"shape": (2, 24, 9, 7), "filters": 18, "groups": 3, "dilation": (2, 1)},
    "depthwise": {"shape": (2, 6, 9, 11), "filters": 12, "groups": 6, "padding": 1},
    "pointwise": {"shape": (5, 16, 3, 5), "filters": 3, "size": (1, 1), "bias": False},
}


def layer(dtype, shape, filters, size=(3, 3), groups=1, bias=True, **parameters):
    return {
        "x": sample(shape, dtype),
        "weight": sample((filters, shape[1] // groups, *size), dtype, seed=1),
        "bias": sample((filters,), dtype) if bias else None,
        **parameters,
    }


CASES = [
    Case("conv2d", f"{dtype}-{label}", functools.partial(layer, dtype, **options))
    for dtype, (label, options) in itertools.product(DTYPES, LAYERS.items())
]
