import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwire_kernels.errors import RejectedError
from opwire_kernels.operators import sample
from opwire_kernels.tensors import ALL_DTYPES, BFLOAT16, FLOAT16, FLOAT32, UINT8, spec
from opwire_kernels.tolerance import EXACT
from tests.support.backends import problem_of, reference

SMALL_FLOATS = (FLOAT32, FLOAT16, BFLOAT16)
INF, NAN = np.inf, np.nan


def assert_casts(backend, x, expected, **parameters):
    """Compares bits, and repeats the values so that they pass through the vector loops too."""
    x, expected = np.resize(x, 20_011), np.resize(expected, 20_011)
    call = {"x": x, "dtype": expected.dtype.name, **parameters}
    assert EXACT.mismatch(reference("cast", **call), expected) is None
    backend.check("cast", expected=expected, tolerance=EXACT, **call)


@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_halves_round_to_even(backend, dtype):
    x = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.49999997, 2.5000002])
    assert_casts(backend, x, np.array([0, 2, 2, 0, -2, -2, 0, 3], dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
def test_integers_saturate_and_nan_becomes_zero(backend, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.float32([NAN, -NAN, INF, -INF, 3e38, -3e38, high + 0.5, low - 0.75])
    assert_casts(backend, x, np.array([0, 0, high, low, high, low, high, low], dtype))


def test_the_largest_float_that_fits_int32(backend):
    assert_casts(backend, np.float32([2**31 - 128]), np.int32([2**31 - 128]))


def test_plain_integers_convert_exactly(backend):
    x = np.int32([2**24 + 1, -(2**31), 2**31 - 1, -7, 200])
    assert_casts(backend, x, x)
    assert_casts(backend, x, np.int8([127, -128, 127, -7, 127]))
    assert_casts(backend, x, np.uint8([255, 0, 255, 0, 200]))
    assert_casts(backend, np.int8([-128, 127]), np.int32([-128, 127]))


def test_arithmetic_takes_integers_through_float32(backend):
    assert_casts(backend, np.int32([2**24 + 1]), np.int32([2**25]), scale=2.0)


def test_floats_overflow_to_infinity_and_keep_subnormals(backend):
    x = np.float32([65519, 65520, -1e9, 2**-24, 2**-25])
    assert_casts(backend, x, np.float16([65504, INF, -INF, 2**-24, 0]))
    assert_casts(backend, np.float32([3e38, 2**-149]), np.float32([INF, 2**-148]), scale=2.0)


@pytest.mark.parametrize("target", SMALL_FLOATS, ids=str)
@pytest.mark.parametrize("source", SMALL_FLOATS, ids=str)
def test_negative_zero_survives_unless_there_is_arithmetic(backend, source, target):
    x = np.array([-0.0, 0.0], source)
    assert_casts(backend, x, np.array([-0.0, 0.0], target))
    assert_casts(backend, x, np.array([0.0, 0.0], target), scale=2.0)


def test_the_product_is_rounded_before_the_shift(backend):
    factor = 1 + 2**-12  # Its square is 1 + 2**-11 + 2**-24; a fused multiply-add keeps the last.
    assert_casts(backend, np.float32([factor]), np.float32([2**-11]), scale=factor, shift=-1.0)


@pytest.mark.parametrize("target", ALL_DTYPES, ids=str)
@pytest.mark.parametrize("source", [FLOAT16, BFLOAT16], ids=str)
def test_every_sixteen_bit_value(backend, source, target):
    backend.check("cast", x=np.arange(1 << 16, dtype=np.uint16).view(source), dtype=target.name)


@given(
    shape=st.lists(st.integers(1, 5), min_size=1, max_size=7),
    source=st.sampled_from(ALL_DTYPES),
    target=st.sampled_from(ALL_DTYPES),
    scale=st.floats(-1e30, 1e30) | st.floats(-300, 300),
    shift=st.floats(-300, 300),
)
def test_agrees_with_the_reference(backend, shape, source, target, scale, shift):
    x = sample(tuple(shape), source)
    backend.check("cast", x=x, dtype=target.name, scale=scale, shift=shift)


def test_normalising_an_image_agrees_with_torch(backend):
    torch = pytest.importorskip("torch")
    x = sample((1, 211, 223, 3), UINT8)
    expected = (torch.tensor(x).float() * (2 / 255) - 1).half().numpy()
    backend.check("cast", expected=expected, x=x, dtype="float16", scale=2 / 255, shift=-1.0)


def test_empty_batch(backend):
    y = backend.run("cast", x=np.ones((0, 3), UINT8), dtype="bfloat16")
    assert (y.shape, y.dtype) == ((0, 3), BFLOAT16)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": spec(3, "uint64")}, "x has dtype uint64; it must be float32, float16, bfloat16"),
        ({"x": spec((), "uint8")}, "x has shape (), of rank 0; its rank must be 1 to 7"),
        ({"x": spec((1,) * 8, "uint8")}, "of rank 8; its rank must be 1 to 7"),
        ({"x": spec((3, 0), "uint8")}, "axis 1 must have length 1 or more"),
        ({"dtype": "uint32"}, "dtype is 'uint32'; it must be 'float32', 'float16', 'bfloat16'"),
        ({"scale": NAN}, "scale is nan; it must be finite as a float32"),
        ({"scale": 1e39}, "scale is 1e+39; it must be finite as a float32"),
        ({"shift": -INF}, "shift is -inf; it must be finite as a float32"),
    ],
)
def test_rules(change, message):
    with pytest.raises(RejectedError, match=re.escape(message)):
        problem_of("cast", **{"x": spec(3, "uint8"), "dtype": "float32", **change})


@pytest.mark.large
def test_elements_beyond_32_bit_indices(backend):
    x = np.zeros(2**31 + 20_011, UINT8)
    x[-3:] = 1, 100, 200
    y = backend.run("cast", x=x, dtype="int8", shift=1.0)
    assert (y[-3:].tolist(), y[:-3].min(), y[:-3].max()) == ([2, 101, 127], 1, 1)
