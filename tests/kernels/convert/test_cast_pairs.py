"""Every pair of dtypes, against Python's exact numbers, NumPy and PyTorch."""

import math

import ml_dtypes
import numpy as np
import pytest

from opwire_kernels.operators import sample
from opwire_kernels.tensors import ALL_DTYPES, BOOL, FLOAT32, FLOATS
from opwire_kernels.tolerance import EXACT
from tests.support.backends import reference

EACH_SOURCE = pytest.mark.parametrize("source", ALL_DTYPES, ids=str)
POWERS = (0, 1, 7, 8, 11, 15, 16, 24, 31, 32, 53, 62, 63)
WHOLE = [sign * 2**power + step for power in POWERS for sign in (1, -1) for step in range(-2, 3)]
# Rounded twice, each of these would first become a tie, and then fall to the even side.
BESIDE_TIES = [
    2**60 + 2**36 + 1,
    1 + 2**-11 + 2**-40,
    2**-25 + 2**-60,
    65520 - 2**-30,
    2.5 + 2**-40,
]
EXTREME = [-0.0, 5e-324, 1e-40, 1e300, -1e300, 2.0**63 - 1024, math.inf, -math.inf, math.nan]


@pytest.fixture(params=["cpu", "emulated", "sass", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    """With the machine code too, whose conversions saturate by rules of their own."""
    return request.getfixturevalue(request.param)


def edge_values(dtype):
    """Those around the limits of every dtype, and some ordinary ones."""
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in FLOATS:
        halves = [number + 0.5 for number in WHOLE]
        with np.errstate(all="ignore"):
            edges = np.array([*WHOLE, *halves, *BESIDE_TIES, *EXTREME], float).astype(dtype)
    else:
        limits = np.iinfo(dtype)
        edges = np.array(
            [n for n in (*WHOLE, BESIDE_TIES[0]) if limits.min <= n <= limits.max], dtype
        )
    return np.concatenate([edges, sample((100,), dtype)])


def converted(x, dtype):
    """NumPy's `astype`, except that integers are rounded and saturated in Python's arithmetic."""
    if dtype in FLOATS or dtype == BOOL:
        return x.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = (x.astype(float) if x.dtype in FLOATS else x).tolist()
    return np.array([0 if math.isnan(n) else round(min(max(n, low), high)) for n in numbers], dtype)


def assert_casts(backend, x, expected, **parameters):
    call = {"x": x, "dtype": expected.dtype.name, **parameters}
    for result in (reference("cast", **call), backend.run("cast", **call)):
        is_number = expected == expected
        assert (result != result).tolist() == (~is_number).tolist()
        mismatch = EXACT.mismatch(result[is_number], expected[is_number])
        assert mismatch is None, f"to {expected.dtype}: {mismatch}"


@EACH_SOURCE
@np.errstate(all="ignore")
def test_plain_casts_keep_whatever_the_target_can_hold(backend, source):
    x = edge_values(source)
    for target in ALL_DTYPES:
        assert_casts(backend, x, converted(x, target))


@EACH_SOURCE
@np.errstate(all="ignore")
def test_arithmetic_is_in_float32(backend, source):
    x = edge_values(source)
    values = x.astype(FLOAT32) * np.float32(-1.5) + np.float32(3)
    for target in ALL_DTYPES:
        assert_casts(backend, x, converted(values, target), scale=-1.5, shift=3.0)


def test_any_byte_but_zero_is_true(backend):
    x = np.uint8([0, 1, 2, 128, 255]).view(BOOL)
    for target in set(ALL_DTYPES) - {BOOL}:
        assert_casts(backend, x, np.array([0, 1, 1, 1, 1]).astype(target))
    assert_casts(backend, x, np.float32([0, 3, 3, 3, 3]), scale=3.0)


@EACH_SOURCE
def test_agrees_with_torch_on_whole_numbers_in_range(backend, source):
    torch = pytest.importorskip("torch")
    for target in ALL_DTYPES:
        (low, high), (target_low, target_high) = whole_range(source), whole_range(target)
        numbers = np.array(
            [n for n in WHOLE if max(low, target_low) <= n <= min(high, target_high)]
        )
        theirs = (
            torch.tensor(numbers).to(getattr(torch, source.name)).to(getattr(torch, target.name))
        )
        expected = theirs.view(torch.uint8).numpy().view(target)
        assert_casts(backend, numbers.astype(source), expected)


def whole_range(dtype):
    """Within it, a dtype holds every whole number."""
    if dtype == BOOL:
        return 0, 1
    if dtype in FLOATS:
        highest = 2 ** (ml_dtypes.finfo(dtype).nmant + 1)
        return -highest, highest
    return np.iinfo(dtype).min, np.iinfo(dtype).max
