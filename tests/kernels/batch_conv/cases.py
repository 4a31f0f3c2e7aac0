import functools

from opwire_kernels.ops.batch_conv.probes import call
from opwire_kernels.tensors import FLOAT32, INT8
from tests.support.cases import Case

KINDS = {"NCHW4": (INT8, "NCHW4"), "NCHW": (INT8, "NCHW"), "float": (FLOAT32, "NCHW")}

# label -> (image, OC, filter, the other arguments)
SHAPES = {
    "1x1-aligned": ((2, 80, 10, 14), 68, (1, 1), {"z": True, "activation": "relu"}),
    "1x1-ragged": ((2, 20, 9, 15), 12, (1, 1), {"bias": "element", "z": True}),
    "1x1-strided": ((2, 8, 21, 23), 8, (1, 1), {"stride": 2, "padding": (1, 2), "bias": None}),
    "3x3": (
        (2, 12, 11, 12),
        40,
        (3, 3),
        {"padding": 1, "bias": "element", "activation": "h_swish"},
    ),
    "dilated-flipped": (
        (1, 8, 19, 40),
        8,
        (2, 3),
        {"stride": (1, 3), "padding": (3, 0), "dilation": (2, 4), "flip": True, "z": True},
    ),
    # The largest filters that get a bit for each row and column, and the next size.
    "16x16": ((1, 4, 13, 14), 8, (16, 16), {"padding": (7, 6), "bias": None}),
    "31x1": ((1, 4, 20, 3), 8, (31, 1), {"padding": (20, 1), "flip": True}),
    "2x31": ((2, 8, 5, 33), 8, (2, 31), {"padding": (2, 9), "stride": (1, 2), "flip": True}),
    # More words than one table of taps holds.
    "deep": ((1, 120, 5, 5), 8, (3, 3), {"padding": 1, "z": True}),
    "groups": ((3, 24, 6, 7), 24, (2, 2), {"groups": 3, "activation": "sigmoid"}),
    "per-channel": ((2, 8, 5, 8), 72, (1, 1), {"per_channel": True, "activation": "silu"}),
    "per-channel-groups": ((3, 48, 6, 7), 24, (3, 3), {"per_channel": True, "groups": 3}),
    "groups-across-packs": ((2, 8, 6, 7), 12, (3, 1), {"groups": 2, "z": True}),
    "one-filter-a-group": ((2, 16, 17, 19), 4, (3, 3), {"groups": 4, "padding": 1, "z": True}),
    "template": ((1, 4, 42, 45), 4, (35, 34), {"flip": True, "padding": 1, "bias": "element"}),
}
# What only NCHW can hold.
UNPACKED_SHAPES = {
    "rgb": ((2, 3, 30, 22), 7, (5, 5), {"stride": 2, "padding": 2}),
    "1x1-odd-channels": ((3, 6, 4, 5), 9, (1, 1), {}),
    "1x1-odd-filters": ((2, 24, 4, 5), 70, (1, 1), {"groups": 2, "z": True}),
    "per-channel-odd": ((2, 8, 4, 5), 14, (1, 1), {"per_channel": True, "groups": 2, "z": True}),
    "1x1-packed-first": ((1, 8, 2, 2), 130, (1, 1), {"bias": "element"}),
    "long-row": ((1, 1, 1, 4500), 2, (1, 5), {"z": True}),
    "many-filters": ((1, 2, 3, 3), 259, (2, 2), {}),
}


def arguments(kind, image, filters, filter_size, **others):
    dtype, layout = KINDS[kind]
    return call(dtype, image, filters, filter_size, layout=layout, **others)


CASES = [
    Case("batch_conv_bias", f"{kind}-{label}", functools.partial(arguments, kind, *sizes, **others))
    for kind in KINDS
    for label, (*sizes, others) in (SHAPES if kind == "NCHW4" else SHAPES | UNPACKED_SHAPES).items()
]
