"""matmul against NumPy's, and its refusals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import opwire
from opwire_kernels.devices.blocks import MOST_DEPTH
from opwire_kernels.errors import RejectedError
from opwire_kernels.operators import sample
from opwire_kernels.tensors import ALL_DTYPES, BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, spec
from tests.support.backends import problem_of

SHAPES = st.sampled_from((0, 1, 1, 2)).flatmap(
    lambda least: mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=5, min_side=least, max_side=3
    )
)
DTYPES = st.sampled_from(ALL_DTYPES)


@settings(max_examples=120)
@given(SHAPES, DTYPES, st.none() | DTYPES)
def test_shape_dtype_and_values_are_numpys(backend, shapes, first, second):
    first_shape, second_shape = shapes.input_shapes
    x1, x2 = sample(first_shape, first), sample(second_shape, second or first, seed=1)
    with np.errstate(all="ignore"):
        expected = np.asarray(x1 @ x2)
    if (x1.ravel()[:0] * x2.ravel()[:0]).dtype == BFLOAT16:  # NumPy's matmul gives float32.
        expected = expected.astype(BFLOAT16)
    backend.check("matmul", x1=x1, x2=x2, expected=expected)
    backend.check("matmul", x1=x1, x2=x2)


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ((2, 0), (0, 3), (2, 3)),
        ((0,), (0,), ()),
        ((0, 2, 3), (3, 4), (0, 2, 4)),
        ((2, 3), (3, 0), (2, 0)),
    ],
)
def test_empty_axes_give_zeros_or_nothing(any_client, first, second, result):
    y = any_client.matmul(np.ones(first, np.float32), np.ones(second, np.int8))
    np.testing.assert_array_equal(y, np.zeros(result, np.float32), strict=True)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16])
@pytest.mark.parametrize("length", [5000, 8 * MOST_DEPTH])
def test_16_bit_sums_run_in_float32(backend, dtype, length):
    """The halves cancel, and each is far more than float16 holds. 16 bits would lose the 1."""
    x1 = np.repeat([15, -15], length // 2).astype(dtype)
    x1[0] = 16
    backend.check("matmul", x1=x1, x2=np.ones(length, dtype), expected=np.ones((), dtype))


def test_integers_wrap_and_keep_every_bit(backend):
    x1, x2 = np.int64([[2**62, 2**53 + 1]]), np.int64([[4, 0], [1, -3]])
    backend.check("matmul", x1=x1, x2=x2, expected=np.int64([[2**53 + 1, -3 * (2**53 + 1)]]))
    backend.check(
        "matmul", x1=np.int8([100, 100]), x2=np.int8([1, 2]), expected=np.int8([44])[0, ...]
    )


def test_any_byte_but_0_is_true_and_many_never_wrap(backend):
    x1 = np.uint8([[2] * 65536, [0] * 65536]).view(BOOL)
    x2 = np.full(65536, 128, np.uint8).view(BOOL)
    backend.check("matmul", x1=x1, x2=x2, expected=np.array([True, False]))
    backend.check("matmul", x1=x1, x2=np.ones(65536, FLOAT32), expected=np.float32([65536, 0]))


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32, FLOAT64])
def test_nan_and_infinity_reach_only_their_rows_and_columns(backend, dtype):
    x1, x2 = sample((9, 7), dtype), sample((7, 8), dtype)
    x1[2, 3], x1[5, 0], x2[0, 1], x2[4, 6] = np.nan, np.inf, 0, -np.inf
    with np.errstate(all="ignore"):
        backend.check("matmul", x1=x1, x2=x2, expected=x1 @ x2)


def test_tf32_is_used_only_on_request_and_only_for_float32(emulated_server):
    x1, x2 = np.full((4, 8), 1 + 2**-15, np.float32), np.ones((8, 4), np.float32)
    with opwire.Client(emulated_server.address) as gpu:
        quick = gpu.with_options(tf32=True)
        assert (gpu.matmul(x1, x2) == 8 + 2**-12).all()
        assert (quick.matmul(x1, x2) == 8).all()
        assert (quick.matmul(x1, x2.astype(np.float64)) == 8 + 2**-12).all()


def test_a_card_without_bfloat16_multiplies_float32_copies(emulated, monkeypatch):
    call = {"x1": sample((5, 40), BFLOAT16), "x2": sample((40, 6), BFLOAT16)}
    assert emulated.plan("matmul", **call).workspace == 0
    monkeypatch.setattr(emulated.device, "compute_capability", 75)
    assert emulated.plan("matmul", **call).workspace == 4 * (200 + 240 + 30)
    emulated.check("matmul", **call)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ((), (3,), r"x1 has shape \(\), of rank 0; its rank must be 1 to 7"),
        ((3,), (), r"x2 has shape \(\), of rank 0"),
        (
            (2, 3),
            (4, 3),
            r"\(2, 3\) and x2 .* \(4, 3\); the second last axis of x2 must have length 3",
        ),
        ((2, 3), (2,), "the only axis of x2 must have length 3"),
        ((2, 3, 1), (2, 4, 5), "must have length 1"),
        ((2, 3, 4), (5, 3, 4, 5), r"batch axes, \(2,\) and \(5, 3\), must broadcast"),
        ((0, 3, 4), (2, 4, 5), "must broadcast"),
    ],
)
def test_refusals_name_the_shapes(first, second, message):
    with pytest.raises(RejectedError, match=message):
        problem_of("matmul", x1=spec(first, FLOAT32), x2=spec(second, FLOAT32))
