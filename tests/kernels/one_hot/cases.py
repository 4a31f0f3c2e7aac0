import functools
import itertools

from opwire_kernels.operators import sample
from opwire_kernels.tensors import BFLOAT16, BOOL, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT16
from tests.support.cases import Case

SHAPES = [((37, 5, 7, 32), 1), ((3, 7, 211), 1), ((1031, 13), -1), ((3, 2, 3, 2, 3, 2, 5), 0)]


def arguments(shape, axis, dtype, index_dtype, with_values):
    picked = list(shape)
    picked[axis] = 1
    index = sample(tuple(picked), index_dtype).squeeze(axis) % shape[axis]
    call = {"x": sample(shape, dtype), "index": index, "axis": axis}
    return {**call, "values": sample(tuple(picked), dtype)} if with_values else call


CASES = [
    Case(
        operator,
        f"{dtype}-{index_dtype}-{shape}",
        functools.partial(arguments, shape, axis, dtype, index_dtype, "set" in operator),
    )
    for operator, (shape, axis), dtype, index_dtype in itertools.product(
        ("indexing_one_hot", "indexing_set_one_hot"),
        SHAPES,
        (BOOL, INT8, UINT16, BFLOAT16, FLOAT32, FLOAT64),
        (INT32, INT64),
    )
]
