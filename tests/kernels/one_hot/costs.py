"""The calls that `make kernel-costs` counts, and the limits that it holds them to."""

import numpy as np

from tests.sass.rows import Limits, Row, all_bytes, noise

SHAPE = (8, 21, 512, 512)


def classes(dtype):
    index = np.random.default_rng(SHAPE).integers(21, size=(8, 512, 512))
    return {"x": np.zeros(SHAPE, dtype), "index": index, "axis": 1}


def picked_bytes(inputs, outputs):
    """Of `x`, only as many elements are of use as the result has."""
    _, index = inputs
    return all_bytes([*outputs, index], outputs)


ROWS = [
    Row(
        "one-hot get 8x21x512x512",
        "indexing_one_hot",
        classes,
        useful_bytes=picked_bytes,
        float32=Limits(operations=3, waits=1, instructions=28, sectors=3.20, occupancy=100),
        float16=Limits(operations=3, waits=1, instructions=32, sectors=4.10, occupancy=100),
    ),
    Row(
        "one-hot set 8x21x512x512",
        "indexing_set_one_hot",
        lambda dtype: {**classes(dtype), "values": noise((8, 1, 512, 512), dtype)},
        float32=Limits(operations=4, waits=1, instructions=5, sectors=1.15, occupancy=100),
        float16=Limits(operations=4, waits=1, instructions=9, sectors=1.24, occupancy=100),
    ),
]
