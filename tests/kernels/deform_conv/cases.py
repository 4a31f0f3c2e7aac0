import functools
import itertools

from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32
from tests.kernels.deform_conv.calls import OPERATORS, call, layer
from tests.support.cases import Case

LAYERS = {
    "deep": {"shape": (2, 72, 9, 5), "out_channels": 19, "size": (2, 3)},
    "odd": {"shape": (3, 11, 13, 15), "out_channels": 5, "stride": (2, 1), "flip": True},
    "grouped": {"shape": (2, 24, 9, 7), "groups": 3, "deformable_groups": 2, "flip": True},
    "depthwise": {"shape": (1, 12, 9, 11), "out_channels": 24, "groups": 12, "dilation": (1, 2)},
    # A block's taps end inside a run of positions, and a team has idle members.
    "very_deep": {"shape": (1, 1048, 3, 4), "out_channels": 2, "size": (1, 2)},
    "five_vectors": {"shape": (3, 80, 5, 7), "deformable_groups": 2, "stride": (1, 2)},
    "many_weights": {"shape": (2, 20, 3, 4), "out_channels": 14, "deformable_groups": 20},
}


def arguments(operator, dtype, options):
    return call(operator, layer(dtype=dtype, **options))


CASES = [
    Case(operator, f"{dtype}-{label}", functools.partial(arguments, operator, dtype, options))
    for operator, dtype, (label, options) in itertools.product(
        OPERATORS, (FLOAT32, FLOAT16, BFLOAT16), LAYERS.items()
    )
]
