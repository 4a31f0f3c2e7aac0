"""Small calls that reach every kernel of conv2d."""

import itertools
from collections.abc import Iterator
from typing import Any

from opwire_kernels.operators import sample
from opwire_kernels.ops.deform_conv.spec import DTYPES

# Input channels per group, out of 8. These reach 16-bit columns, float32 columns and depthwise.
_GROUP_CHANNELS = (8, 4, 1)


def calls() -> Iterator[dict[str, Any]]:
    for dtype, channels in itertools.product(DTYPES, _GROUP_CHANNELS):
        yield {
            "x": sample((2, 8, 4, 5), dtype),
            "weight": sample((16, channels, 2, 3), dtype),
            "bias": sample((16,), dtype),
            "padding": (0, 1),
        }
