"""Inputs whose right results are known, most of them from faults in similar software."""

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32
from opwire_kernels.tolerance import EXACT, Tolerance
from tests.kernels.deform_conv.calls import (
    DATA,
    FILTER,
    FORWARD,
    OPERATORS,
    call,
    layer,
    plain_layer,
)
from tests.support.backends import reference

POINTWISE = {"size": (1, 1), "padding": 0}


def check(backend, operator, tensors, *expected, options=None):
    """Asserts exact values, which are broadcast to the shapes of the results."""
    for plan, results in backend.run_each(operator, options, **call(operator, tensors)):
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(
                result.astype(float), np.broadcast_to(wanted, result.shape), plan.algorithm_name
            )


@pytest.mark.parametrize("offset", [(-1, 0), (0, -1), (1, 0), (0, 1)])
def test_a_tap_on_the_edge_of_the_live_range_is_dead(backend, offset):
    tensors = plain_layer((1, 1, 1, 1), **POINTWISE)
    tensors["offset"].flat = offset
    check(backend, FORWARD, tensors, 0)
    check(backend, DATA, tensors, 0, 0, 0)
    check(backend, FILTER, tensors, 0)


def test_the_slope_at_a_whole_position_is_toward_the_next_pixel(backend):
    tensors = plain_layer((1, 1, 2, 2), **POINTWISE)
    tensors["x"].flat = [1, 3, 10, 30]
    slopes = [[[9, 27], [-10, -30]], [[2, -3], [20, -30]]]
    check(backend, DATA, tensors, 1, slopes, tensors["x"])


@pytest.mark.parametrize("channels", [1, 8, 9])
@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 3e9, -3e38])
def test_a_wild_offset_makes_one_dead_tap(backend, wild, channels):
    tensors = plain_layer((1, channels, 1, 3), **POINTWISE)
    tensors["offset"][0, 0, 0, 0] = tensors["offset"][0, 1, 0, 2] = wild
    live = np.array([0, 1, 0])
    check(backend, FORWARD, tensors, channels * live)
    check(backend, DATA, tensors, live, [[-channels * live], [0 * live]], channels * live)
    check(backend, FILTER, tensors, 1)


@pytest.mark.parametrize("channels", [1, 8])
def test_a_dead_tap_ignores_infinite_pixels_and_weights(backend, channels):
    tensors = plain_layer((1, channels, 2, 2), **POINTWISE)
    tensors["offset"][:] = -5
    tensors["x"][:] = np.inf
    check(backend, FORWARD, tensors, 0)
    tensors["weight"][:] = np.inf
    check(backend, DATA, tensors, 0, 0, 0)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16], ids=str)
@pytest.mark.parametrize("channels", [1, 8])
@pytest.mark.parametrize("corner", [(0, 0), (0, 2), (2, 0), (2, 2)])
def test_a_corner_outside_the_image_reads_no_neighbour_in_memory(backend, corner, channels, dtype):
    """Every tap of the middle sample lies half a pixel beyond the only pixel that is not NaN."""
    tensors = plain_layer((3, channels, 3, 3), dtype=dtype, **POINTWISE)
    outward = np.reshape(corner, (2, 1, 1)) - 1
    tensors["x"][:] = tensors["offset"][:] = np.nan
    tensors["x"][1, :, *corner] = 4
    tensors["offset"][1] = 1 + 1.5 * outward - np.indices((3, 3))
    middle = np.reshape([0, 1, 0], (3, 1, 1, 1))
    check(backend, FORWARD, tensors, channels * middle)
    x_grad = np.where(np.isnan(tensors["x"]), 0, 9 / 4)
    check(backend, DATA, tensors, x_grad, -2 * channels * outward * middle, channels * middle)
    check(backend, FILTER, tensors, 9)


def test_a_gradient_of_ones_counts_the_pixels_under_each_tap(backend):
    tensors = {**plain_layer((1, 1, 4, 4)), "grad": np.broadcast_to(np.float32(1), (1, 1, 4, 4))}
    check(backend, FILTER, tensors, [[9, 12, 9], [12, 16, 12], [9, 12, 9]])


@pytest.mark.parametrize("operator", OPERATORS)
def test_no_mask_is_a_mask_of_ones(backend, operator):
    tensors = layer(deformable_groups=2)
    expected = reference(
        operator, **call(operator, {**tensors, "mask": np.ones_like(tensors["mask"])})
    )
    backend.check(operator, expected=expected, **call(operator, {**tensors, "mask": None}))


@pytest.mark.parametrize("step", [2**30 - 5000, 2**30, 2**31 - 1])  # Only the first fits 32 bits.
@pytest.mark.parametrize("operator", OPERATORS)
def test_the_largest_steps_do_not_overflow(backend, operator, step):
    steps = dict.fromkeys(("stride", "padding", "dilation"), step)
    backend.check(operator, **call(operator, layer(size=(2, 2), **steps)))


def aim_at_first_pixel(tensors):
    """For a 1x1 filter."""
    tensors["offset"][:] = -np.indices(tensors["x"].shape[2:])


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_sums_do_not_stall_in_16_bits_even_across_chunks(backend, dtype):
    tensors = plain_layer((1, 8, 64, 64), dtype=dtype, **POINTWISE)
    aim_at_first_pixel(tensors)
    check(backend, FILTER, tensors, 4096, options=Options(workspace_limit=150_000))
    for _, (x_grad, _, _) in backend.run_each(DATA, **call(DATA, tensors)):
        assert x_grad[0, :, 0, 0].tolist() == [4096] * 8


def test_bias_is_added_before_narrowing(backend):
    tensors = plain_layer((1, 8, 1, 1), dtype=FLOAT16, **POINTWISE)
    tensors["x"].flat = [2048, 1, 0, 0, 0, 0, 0, 0]
    check(backend, FORWARD, {**tensors, "bias": np.array([-2048], FLOAT16)}, 1)


def test_the_gradient_of_the_columns_may_outgrow_float16(backend):
    tensors = plain_layer((1, 8, 1, 1), dtype=FLOAT16, **POINTWISE)
    tensors["weight"][:] = tensors["grad"][:] = 1024
    tensors["x"][:] = tensors["mask"][:] = 1 / 1024
    check(backend, DATA, tensors, 1024, -8, 8192)


def test_a_deterministic_gradient_repeats_when_every_tap_hits_one_pixel(backend):
    tensors = layer((2, 8, 24, 24), **POINTWISE)
    aim_at_first_pixel(tensors)
    tensors["offset"] += 0.25
    arguments, options = call(DATA, tensors), Options(deterministic=True)
    backend.check(DATA, options, **arguments)
    first = backend.run(DATA, options, **arguments)
    for _ in range(20):
        again = backend.run(DATA, options, **arguments)
        assert not any(map(EXACT.mismatch, again, first))


def test_tiny_gradients_keep_their_precision_beside_huge_ones(backend):
    tensors = plain_layer((1, 4, 1, 6), **POINTWISE)
    tensors["grad"].flat = values = np.float32([3e38, 1.2345678e-30, -7.654321, 0, 1e20, -2e-37])
    for _, (x_grad, _, _) in backend.run_each(DATA, **call(DATA, tensors)):
        np.testing.assert_array_equal(x_grad, np.broadcast_to(values, x_grad.shape))


@pytest.mark.parametrize(
    ("terms", "total"),
    [
        ([1, np.inf, 2], np.inf),
        ([-np.inf, 3e38, -np.inf], -np.inf),
        ([np.inf, 1, -np.inf], np.nan),
        ([np.inf, -np.inf, np.nan], np.nan),
        ([3e38, 3e38, 0], np.inf),
    ],
)
def test_non_finite_terms_decide_only_their_own_sums(backend, terms, total):
    tensors = plain_layer((1, 1, 1, 4), **POINTWISE)
    tensors["offset"][0, 1, 0] = [-0.5, -1.5, -2.5, 0]
    tensors["mask"][:] = 2
    tensors["grad"].flat = [*terms, 5]
    for _, (x_grad, _, _) in backend.run_each(DATA, **call(DATA, tensors)):
        np.testing.assert_array_equal(x_grad.ravel(), [total, 0, 0, 10])


def test_tf32_is_used_only_on_request(emulated):
    tensors = plain_layer((1, 8, 1, 1), **POINTWISE)
    tensors["x"][:] = 1 + 2**-16
    check(emulated, FORWARD, tensors, 8 + 2**-13)
    check(emulated, FORWARD, tensors, 8, options=Options(tf32=True))


@pytest.mark.parametrize("operator", OPERATORS)
def test_cards_without_bfloat16_products_multiply_in_float32(emulated, monkeypatch, operator):
    monkeypatch.setattr(emulated.device, "compute_capability", 75)
    arguments = call(operator, layer((2, 16, 5, 6), dtype=BFLOAT16))
    multiplied, gemm = set(), emulated.device.gemm

    def record(product, *, tf32):
        multiplied.add(product.a.tensor.dtype)
        gemm(product, tf32=tf32)

    monkeypatch.setattr(emulated.device, "gemm", record)
    emulated.check(operator, **arguments)
    assert multiplied == {FLOAT32}


@pytest.mark.large
def test_a_row_longer_than_float32_can_count_keeps_its_last_pixel(backend):
    width = 2**24 + 1
    tensors = plain_layer((1, 1, 1, width), stride=(1, width), **POINTWISE)
    tensors["offset"].flat = [0, 2**24]
    check(backend, FORWARD, tensors, 1)


@pytest.mark.large
@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_last_sample_is_right_when_columns_outgrow_32_bits(request, name):
    backend = request.getfixturevalue(name)
    one = layer((1, 64, 720, 720), 2, dtype=FLOAT16)
    batch = {key: np.repeat(one[key], 8, axis=0) for key in ("x", "offset", "mask")}
    y = backend.run(FORWARD, **call(FORWARD, {**one, **batch}))
    assert Tolerance(1e-3).mismatch(y[7:], backend.run(FORWARD, **call(FORWARD, one))) is None
