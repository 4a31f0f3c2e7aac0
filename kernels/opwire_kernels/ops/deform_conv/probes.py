"""Small calls that reach every kernel of deformable convolution."""

import itertools
from collections.abc import Iterator
from typing import Any

from opwire_kernels.operators import sample
from opwire_kernels.ops.deform_conv.spec import DTYPES

# (channels, groups, deformable groups): with and without 16-bit columns, and vector accesses.
_CHANNELS = ((8, 1, 1), (16, 2, 8), (12, 3, 1), (3, 1, 1))
_OUT_CHANNELS = 6


def _calls(*left_out: str) -> Iterator[dict[str, Any]]:
    for dtype, (channels, groups, deformable_groups) in itertools.product(DTYPES, _CHANNELS):
        weight_shape = (_OUT_CHANNELS, channels // groups, 2, 3)
        taps = deformable_groups * 2 * 3
        call = {
            "x": sample((2, channels, 4, 5), dtype),
            "weight": sample(weight_shape, dtype),
            "offset": sample((2, 2 * taps, 3, 5), dtype),
            "mask": sample((2, taps, 3, 5), dtype),
            "bias": sample((_OUT_CHANNELS,), dtype),
            "grad": sample((2, _OUT_CHANNELS, 3, 5), dtype, seed=1),
            "weight_shape": weight_shape,
            "padding": (0, 1),
        }
        yield {name: value for name, value in call.items() if name not in left_out}


def forward() -> Iterator[dict[str, Any]]:
    return _calls("grad", "weight_shape")


def backward_data() -> Iterator[dict[str, Any]]:
    return _calls("bias", "weight_shape")


def backward_filter() -> Iterator[dict[str, Any]]:
    return _calls("bias", "weight")
