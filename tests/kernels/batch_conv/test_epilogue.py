"""The arithmetic after the sum, to the bit, in every algorithm."""

import numpy as np
import pytest

from opwire_kernels.layouts import LAYOUTS
from tests.support.backends import reference

OPERATOR = "batch_conv_bias"
UNIT_SCALES = {"x_scale": 1.0, "weight_scale": 1.0, "out_scale": 1.0}
f32 = np.float32


@pytest.fixture(params=["NCHW", "NCHW4"])
def check_sums(request, backend):
    """Asserts what given sums turn into. They enter as the bias, beside products of zero."""
    layout = LAYOUTS[request.param]

    def spread(values, dtype):
        return layout.from_nchw(np.resize(np.array(values, dtype), (1, 8, 4, len(values))))

    def check(sums, expected, z=None, **parameters):
        call = {
            "x": np.ones(layout.shape(1, 4, 4, len(sums)), np.int8),
            "weight": np.zeros((1, *layout.shape(8, 4, 1, 1)), np.int8),
            "bias": spread(sums, np.int32),
            "z": None if z is None else spread(z, np.int8),
            "layout": layout.name,
            **UNIT_SCALES | parameters,
        }
        np.testing.assert_array_equal(reference(OPERATOR, **call), spread(expected, np.int8))
        backend.check(OPERATOR, **call)

    return check


def test_halves_go_to_even(check_sums):
    check_sums([1, 3, 5, 7, -1, -3, -5, 253, -255], [0, 2, 2, 4, 0, -2, -2, 126, -128], out_scale=2)


def test_results_saturate(check_sums):
    check_sums([127, 128, -128, -129, 2**31 - 1, -(2**31)], [127, 127, -128, -128, 127, -128])


def test_z_is_added_before_the_activation(check_sums):
    check_sums([-10, 10, -10], [0, 0, 2], z=[2, -6, 4], z_scale=3.0, activation="relu")


def test_the_activation_sees_real_values(check_sums):
    scales = {"x_scale": 0.5, "out_scale": 0.125}
    check_sums([-8, -3, 0, 3, 8], [0, -3, 0, 9, 32], activation="h_swish", **scales)


def test_silu_sees_real_values(check_sums):
    scales = {"x_scale": 0.5, "out_scale": 0.03125}
    check_sums(
        [-400, -8, -2, 0, 2, 6, 400], [0, -2, -9, 0, 23, 91, 127], activation="silu", **scales
    )


def test_overflow_saturates_and_nan_is_zero(check_sums):
    scales = {"x_scale": 3e38, "z_scale": 3e38}
    check_sums([2, -2, 2], [127, -128, 0], z=[0, 0, -2], **scales)


SUM_SCALE, Z_SCALE, OUT_SCALE = f32(0.1) * f32(0.3), f32(0.07), f32(0.02)


def scaled(sums, z):
    return sums * SUM_SCALE + z * Z_SCALE


def fused(a, b, c):
    return (a.astype(np.float64) * b + c).astype(f32)


SHORTCUTS = {
    "folded scales": lambda s, z: s * (SUM_SCALE / OUT_SCALE) + z * (Z_SCALE / OUT_SCALE),
    "scales in turn": lambda s, z: (s * f32(0.1) * f32(0.3) + z * Z_SCALE) / OUT_SCALE,
    "reciprocal": lambda s, z: scaled(s, z) * (1 / OUT_SCALE),
    "fused sum": lambda s, z: fused(s, SUM_SCALE, z * Z_SCALE) / OUT_SCALE,
    "fused residual": lambda s, z: fused(z, Z_SCALE, s * SUM_SCALE) / OUT_SCALE,
    "float64": lambda s, z: scaled(s.astype(float), z.astype(float)) / OUT_SCALE,
}


def telling(right, wrong):
    """A few positions where the two round to different int8 values."""
    found = np.flatnonzero((np.rint(right) != np.rint(wrong)) & (np.abs(right) < 127))[:8]
    assert found.size
    return found


@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_each_step_is_rounded_on_its_own(check_sums, shortcut):
    sums, z = np.mgrid[-300:300, -128:128].reshape(2, -1).astype(f32)
    right = scaled(sums, z) / OUT_SCALE
    at = telling(right, SHORTCUTS[shortcut](sums, z))
    scales = {"x_scale": 0.1, "weight_scale": 0.3, "z_scale": 0.07, "out_scale": 0.02}
    check_sums(sums[at], np.rint(right[at]), z=z[at], **scales)


@pytest.mark.parametrize(
    "shortcut", [lambda v, gate: v * gate / 6, lambda v, gate: v * (gate * f32(1 / 6))]
)
def test_h_swish_multiplies_in_order(check_sums, shortcut):
    sums = np.arange(-(2**20), 2**22, dtype=f32)
    v = sums * f32(2.0**-20)
    gate = np.clip(v + 3, 0, 6)
    right = v * gate * f32(1 / 6) / OUT_SCALE
    at = telling(right, shortcut(v, gate) / OUT_SCALE)
    check_sums(sums[at], np.rint(right[at]), x_scale=2.0**-20, out_scale=0.02, activation="h_swish")


def test_adding_the_bias_wraps(backend):
    backend.check(
        OPERATOR,
        x=np.ones((1, 1, 2, 2), np.int8),
        weight=np.ones((1, 8, 1, 1, 1), np.int8),
        bias=np.full(8, 2**31 - 1, np.int32),
        expected=np.full((1, 8, 2, 2), -128, np.int8),
        **UNIT_SCALES,
    )


def test_a_sum_of_products_wraps(backend):
    channels = 2**16 + 32  # The products add up to 2**31 + 2**20.
    call = {
        "x": np.full((1, channels, 1, 2), -128, np.int8),
        "weight": np.full((1, 1, channels, 1, 2), -128, np.int8),
        **UNIT_SCALES | {"out_scale": 2.0**25},
    }
    expected = np.full((1, 1, 1, 1), -64, np.int8)
    np.testing.assert_array_equal(reference(OPERATOR, **call), expected)
    backend.check(OPERATOR, expected=expected, **call)


@pytest.mark.parametrize("filters", [1, 8])
def test_long_sums_stay_exact(backend, filters):
    """The sum is odd and above 2**24, so no float32 holds it."""
    backend.check(
        OPERATOR,
        x=np.full((1, 3, 19, 19), 127, np.int8),
        weight=np.full((1, filters, 3, 19, 19), 127, np.int8),
        bias=np.full(filters, 5 - 3 * (19 * 127) ** 2, np.int32),
        expected=np.full((1, filters, 1, 1), 5, np.int8),
        **UNIT_SCALES,
    )


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("identity", [np.nan, np.inf, -np.inf, -1.5]),
        ("relu", [np.nan, np.inf, 0, 0]),
        ("h_swish", [np.nan, np.inf, np.nan, -0.375]),
        ("sigmoid", [np.nan, 1, 0, 0.18242553]),
        ("silu", [np.nan, np.inf, np.nan, -0.2736383]),
    ],
)
def test_floats_that_are_not_finite_pass_through(backend, activation, expected):
    backend.check(
        OPERATOR,
        x=f32([[[[np.nan, np.inf, -np.inf, -1.5]]]]),
        weight=np.ones((1, 1, 1, 1, 1), f32),
        activation=activation,
        expected=f32([[[expected]]]),
    )
