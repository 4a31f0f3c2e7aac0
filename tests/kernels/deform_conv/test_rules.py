"""What is refused, and what planning makes of absurd sizes."""

import re

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.errors import NoAlgorithmError, RejectedError
from opwire_kernels.tensors import FLOAT16, FLOAT32, FLOAT64, INT8, spec
from tests.kernels.deform_conv.calls import DATA, FILTER, FORWARD, OPERATORS, call, layer
from tests.support.backends import problem_of


def floats(*shape):
    return spec(shape, FLOAT32)


def assert_refused(operator, changes, message):
    with pytest.raises(RejectedError, match=re.escape(message)):
        problem_of(operator, **call(operator, {**layer((2, 4, 5, 6), 6), **changes}))


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": spec((2, 4, 5, 6), FLOAT64)}, "pass x.astype('float32')"),
        ({"x": spec((2, 4, 5, 6), INT8)}, "x has dtype int8; it must be float32, float16 or bf"),
        ({"x": floats(4, 5, 6)}, "add the batch axis: x[None]"),
        ({"x": floats(2, 4, 0, 6)}, "x has shape (2, 4, 0, 6); axis 2 must have length 1"),
        ({"x": floats(2, 5, 6, 4)}, "If x is NHWC, pass x.transpose(0, 3, 1, 2)"),
        ({"weight": floats(4, 3, 3)}, "(4, 3, 3); it must be [OC, IC/G, KH, KW] or [G, OC/G,"),
        ({"weight": floats(1, 1, 0, 3)}, "(1, 1, 0, 3); every axis must have length 1 or more"),
        ({"weight": floats(0, 4, 3, 3)}, "every axis must have length 1 or more"),
        ({"weight": floats(6, 3, 3, 3)}, "3 input channels per group must divide the 4 channels"),
        ({"weight": floats(6, 8, 3, 3)}, "8 input channels per group must divide the 4 channels"),
        ({"weight": floats(5, 2, 3, 3)}, "its 5 output channels must be a multiple of 2"),
        ({"weight": floats(3, 2, 2, 3, 3)}, "its first axis must have length 2"),
        ({"weight": floats(6, 4, 8, 3)}, "weight spans 8 pixels in height"),
        ({"offset": None}, "offset is missing"),
        ({"offset": spec((2, 18, 5, 6), FLOAT16)}, "offset has dtype float16; it must be float32"),
        ({"offset": floats(18, 5, 6)}, "offset[None]"),
        ({"offset": floats(2, 0, 5, 6)}, "offset has shape (2, 0, 5, 6); axis 1"),
        ({"offset": floats(2, 9, 5, 6)}, "its channels must be a multiple of 18"),
        ({"offset": floats(2, 54, 5, 6)}, "3 deformable groups; their count must divide the 4"),
        ({"offset": floats(1, 18, 5, 6)}, "offset has shape (1, 18, 5, 6); it must be (2, 18, 5,"),
        ({"padding": 0}, "offset has shape (2, 18, 5, 6); it must be (2, 18, 3, 4)"),
        ({"mask": floats(2, 18, 5, 6)}, "mask has shape (2, 18, 5, 6); it must be (2, 9, 5, 6)"),
        ({"mask": floats(2, 9, 6, 5)}, "mask has shape (2, 9, 6, 5); it must be (2, 9, 5, 6)"),
        ({"mask": spec((2, 9, 5, 6), FLOAT64)}, "mask has dtype float64"),
        ({"stride": (1, 0)}, "stride is (1, 0); both values must be 1 or more"),
        ({"dilation": 0}, "dilation is (0, 0); both values must be 1 or more"),
        ({"padding": -1}, "padding is (-1, -1); both values must be 0 or more"),
    ],
)
def test_every_operator_refuses(operator, changes, message):
    assert_refused(operator, changes, message)


@pytest.mark.parametrize(
    ("operator", "changes", "message"),
    [
        (FORWARD, {"bias": floats(1, 6)}, "bias has shape (1, 6); it must be (6,)"),
        (FORWARD, {"bias": spec(6, FLOAT64)}, "bias has dtype float64"),
        (FORWARD, {"weight": spec((6, 4, 3, 3), FLOAT16)}, "weight has dtype float16"),
        (DATA, {"weight": spec((6, 4, 3, 3), FLOAT16)}, "weight has dtype float16"),
        (DATA, {"grad": floats(2, 4, 5, 6)}, "grad has shape (2, 4, 5, 6); it must be (2, 6, 5,"),
        (DATA, {"grad": spec((2, 6, 5, 6), FLOAT64)}, "grad has dtype float64"),
        (FILTER, {"grad": floats(1, 6, 5, 6)}, "grad has shape (1, 6, 5, 6); it must be (2, 6, 5,"),
        (FILTER, {"grad": spec((2, 6, 5, 6), FLOAT16)}, "grad has dtype float16"),
        (FILTER, {"weight_shape": (6, -4, 3, 3)}, "weight_shape is (6, -4, 3, 3); every axis"),
        (FILTER, {"weight_shape": ()}, "weight_shape is (); it must be [OC,"),
    ],
)
def test_one_operator_refuses(operator, changes, message):
    assert_refused(operator, changes, message)


def plan_sizes(backend, operator, image, size, channels=1, options=None):
    side = image - size + 1
    tensors = {
        "x": floats(1, channels, image, image),
        "weight": floats(1, channels, size, size),
        "offset": floats(1, 2 * size * size, side, side),
        "grad": floats(1, 1, side, side),
    }
    return backend.plan(operator, options, **call(operator, tensors))


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_huge_filter_is_planned_with_all_its_work(backend, operator):
    plan = plan_sizes(backend, operator, 4096, 2047)
    assert plan.problem.work > 2047**2 * 2050**2
    assert "naive" not in plan.usable_algorithms


def test_the_gpu_says_what_it_cannot_serve(emulated):
    with pytest.raises(NoAlgorithmError, match="at most 2147483647 filters"):
        plan_sizes(emulated, FORWARD, 1, 1, channels=2**31)
    with pytest.raises(NoAlgorithmError, match=r"'exact_scatter' needs OH \* OW \* KH \* KW"):
        plan_sizes(emulated, DATA, 8192, 3, options=Options(deterministic=True))


def test_an_empty_batch_gives_empty_results_and_a_zero_filter_gradient(backend):
    tensors = layer((0, 4, 5, 6), 6)
    assert backend.run(FORWARD, **call(FORWARD, tensors)).shape == (0, 6, 5, 6)
    shapes = [result.shape for result in backend.run(DATA, **call(DATA, tensors))]
    assert shapes == [(0, 4, 5, 6), (0, 18, 5, 6), (0, 9, 5, 6)]
    weight_grad = backend.run(FILTER, **call(FILTER, tensors))
    np.testing.assert_array_equal(weight_grad, np.zeros((6, 4, 3, 3), FLOAT32), strict=True)
