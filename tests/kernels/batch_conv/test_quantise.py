"""That the short division of quantise.cuh gives the same int8 as a true division.

For t = a / b it takes r = fl(1 / b), q = fl(a * r) and s = q + fl(a - q * b) * r, and returns
fl(s). Here fl rounds to float32, with a relative error of u = 2^-24 at most.

1. q is within 2u + u^2 of t, relatively, and the correction is as near to t - q. So s is within
   4.01 * u^2 * |t| of t.
2. round(fl(x)) changes only at m = h + 2^(e - 24) or m = h - 2^(e - 24), where h is a whole number
   and a half, and 2^e <= h < 2^(e + 1). Beyond e = 6, results saturate. So the int8 can be wrong
   only if such an m lies between s and t.
3. Signs and powers of two change nothing while the scales are moderate, so let a be positive and
   b a whole number in [2^23, 2^24). By 1, |a - m * b| < 8.02 * 2^(e - 24). Both a and h * b are
   multiples of 1/2, so b is within 8 of a multiple of 2^(23 - e).

That leaves about a thousand divisors, each with a few values of a. The first test tries them all.
"""

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from tests.support.backends import reference

OPERATOR = "batch_conv_bias"
HALVES = np.arange(128) + 0.5


def doubtful_divisors(exponent):
    multiples = np.arange(0, 2**24 + 1, 2 ** (23 - exponent))
    near = np.add.outer(multiples, np.arange(-8, 9)).ravel()
    return near[(near >= 2**23) & (near < 2**24)].tolist()


def sums_around(targets):
    """The five float32 values nearest each target, with both signs. All must be whole numbers."""
    bits = np.add.outer(np.float32(targets).view(np.int32), np.arange(-2, 3, dtype=np.int32))
    sums = bits.view(np.float32).ravel().astype(np.int32)
    return np.concatenate([sums, -sums])


def division(sums, unit, out_scale, filters=1):
    """A call that divides `sums * unit`. The sums enter as the bias, beside products of zero."""
    bias = np.reshape(sums, (1, filters, 1, -1))
    return {
        "x": np.zeros((1, 1, 1, bias.shape[-1]), np.int8),
        "weight": np.zeros((1, filters, 1, 1, 1), np.int8),
        "bias": bias,
        "x_scale": unit,
        "weight_scale": 1.0,
        "out_scale": out_scale,
    }


@pytest.mark.slow
# A float32 near half of a divisor needs a finer unit, with which the larger sums would overflow.
@pytest.mark.parametrize(
    ("halves", "unit", "exponent"),
    [(HALVES[:1], 0.25, -1), (HALVES[1:], 1.0, 6)],
    ids=["1/2", "rest"],
)
def test_every_division_that_the_proof_leaves_open(emulated, halves, unit, exponent):
    for divisor in doubtful_divisors(exponent):
        call = division(sums_around(halves * divisor / unit), unit, float(divisor))
        y = emulated.run(OPERATOR, Options("direct"), **call)
        np.testing.assert_array_equal(y, reference(OPERATOR, **call), f"dividing by {divisor}")


@pytest.fixture(params=["emulated", "sass", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("power", [-125, -100, -41, -40, 0, 39, 40, 100, 127])
def test_ties_are_decided_alike_at_every_size_of_scale(gpu, power):
    divisor = 2**24 - 2**17 - 1
    unit = 2.0 ** max(power - 23, -126)
    sums = sums_around(HALVES[4:] * divisor) // 2 ** max(0, -103 - power)
    gpu.check(OPERATOR, **division(np.resize(sums, 1280), unit, divisor * 2.0 ** (power - 23), 8))


@pytest.mark.parametrize("power", [40, 41, 60, 120])
def test_a_vast_quotient_saturates(gpu, power):
    sums = np.int32([1, -1, 2**31 - 1, -(2**31)] * 8)
    expected = np.where(sums > 0, 127, -128).astype(np.int8).reshape(1, 8, 1, 4)
    gpu.check(OPERATOR, expected=expected, **division(sums, 2.0**power, 2.0**-power, 8))
