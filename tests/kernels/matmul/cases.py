import functools

from opwire_kernels.operators import sample
from opwire_kernels.tensors import ALL_DTYPES, BFLOAT16, BOOL, FLOAT16, FLOAT32, INT8, INT32, UINT8
from tests.support.cases import Case

SHAPES = {
    "matrices": ((19, 300), (300, 23)),
    "batches": ((2, 3, 7, 5), (2, 3, 5, 9)),
    "one right operand": ((3, 2, 7, 5), (5, 9)),
    "pairs": ((3, 1, 4, 5), (7, 5, 6)),
    "rank 7": ((2, 1, 3, 1, 2, 3, 4), (3, 1, 2, 2, 4, 2)),
    "vector on the left": ((6,), (4, 6, 5)),
    "vector on the right": ((4, 5, 6), (6,)),
    "two vectors": ((7,), (7,)),
}
MIXED = ((UINT8, FLOAT32), (UINT8, INT8), (INT32, FLOAT16), (BFLOAT16, FLOAT16), (BOOL, INT8))


def arguments(shapes, first, second=None):
    x1, x2 = sample(shapes[0], first), sample(shapes[1], second or first, seed=1)
    if first == BOOL:  # Sparse, or nearly every sum would be true.
        x1 &= sample(x1.shape, UINT8) < 512 // x1.shape[-1]
    return {"x1": x1, "x2": x2}


def _case(label, *dtypes):
    name = "-".join([*map(str, dtypes), label])
    return Case("matmul", name, functools.partial(arguments, SHAPES[label], *dtypes))


CASES = [
    *(_case(label, dtype) for label in ("matrices", "pairs") for dtype in ALL_DTYPES),
    *(
        _case(label, dtype)
        for label in list(SHAPES)[1:]
        if label != "pairs"
        for dtype in (FLOAT32, INT32)
    ),
    *(_case("batches", *dtypes) for dtypes in MIXED),
]
