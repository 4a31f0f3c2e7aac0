"""What batch convolution refuses, and what it plans for the rest."""

import re

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.errors import RejectedError
from opwire_kernels.tensors import BFLOAT16, spec
from tests.support.backends import problem_of

OPERATOR = "batch_conv_bias"
SCALES = {"x_scale": 0.5, "weight_scale": 0.25, "out_scale": 2.0}


def int8(*shape):
    return spec(shape, np.int8)


def float32(*shape):
    return spec(shape, np.float32)


FLOAT = {"x": float32(2, 8, 5, 6), "weight": float32(2, 4, 8, 3, 3)}
PLAIN = {"x": int8(2, 8, 5, 6), "weight": int8(2, 4, 8, 3, 3), **SCALES}
PACKED = {"x": int8(2, 2, 5, 6, 4), "weight": int8(2, 4, 2, 3, 3, 4), "layout": "NCHW4", **SCALES}

REFUSED = [
    (FLOAT, {"x": spec((2, 8, 5, 6), np.float64)}, "pass x.astype('float32')"),
    (
        FLOAT,
        {"x": spec((2, 8, 5, 6), BFLOAT16)},
        "x has dtype bfloat16; it must be int8 or float32",
    ),
    (PLAIN, {"x": spec((2, 8, 5, 6), np.uint8)}, "x has dtype uint8"),
    (FLOAT, {"weight": PLAIN["weight"]}, "weight has dtype int8; it must be float32"),
    (PLAIN, {"bias": float32(4)}, "bias has dtype float32; it must be int32"),
    (FLOAT, {"bias": spec(4, np.int32)}, "bias has dtype int32; it must be float32"),
    (PLAIN, {"z": float32(2, 4, 3, 4)}, "z has dtype float32; it must be int8"),
    (FLOAT, {"activation": "gelu"}, "activation is 'gelu'; it must be 'identity', 'relu'"),
    (FLOAT, {"layout": "NHWC"}, "layout is 'NHWC'; it must be 'NCHW' or 'NCHW4'"),
    (FLOAT, {"layout": "NCHW4"}, "for float32 x it must be 'NCHW'"),
    (PACKED, {"layout": "NCHW"}, "pass layout='NCHW4'"),
    (PLAIN, {"layout": "NCHW4"}, "x has shape (2, 8, 5, 6); it must have 5 axes"),
    (PACKED, {"x": int8(2, 1, 5, 6, 8)}, "in layout NCHW4 it must be [N, C/4, H, W, 4]"),
    (PACKED, {"weight": int8(2, 4, 1, 3, 3, 8)}, "it must be [N, OC, IC/G/4, KH, KW, 4]"),
    (FLOAT, {"x": float32(8, 5, 6)}, "add the batch axis: x[None]"),
    (FLOAT, {"weight": float32(4, 8, 3, 3)}, "add the batch axis: weight[None]"),
    (FLOAT, {"weight": None}, "weight is missing"),
    (FLOAT, {"x": float32(2, 8, 0, 6)}, "axis 2 must have length 1 or more"),
    (FLOAT, {"weight": float32(2, 4, 8, 0, 3)}, "axis 3 must have length 1 or more"),
    (FLOAT, {"weight": float32(1, 4, 8, 3, 3)}, "its N must be 2, one filter for each sample"),
    (FLOAT, {"weight": float32(2, 4, 3, 3, 3)}, "its 3 input channels must divide the 8 of x"),
    (FLOAT, {"weight": float32(2, 4, 16, 3, 3)}, "its 16 input channels must divide the 8 of x"),
    (FLOAT, {"weight": float32(2, 6, 2, 3, 3)}, "4 groups; its OC, 6, must be a multiple of that"),
    (PACKED, {"weight": int8(2, 6, 2, 3, 3, 4)}, "its OC, 6, must be a multiple of 4"),
    (FLOAT, {"stride": 0}, "stride is (0, 0); both values must be 1 or more"),
    (FLOAT, {"dilation": (1, 0)}, "dilation is (1, 0)"),
    (FLOAT, {"padding": -1}, "padding is (-1, -1); both values must be 0 or more"),
    (FLOAT, {"padding": 2**62}, "both values must be 2147483647 or less"),
    (FLOAT, {"dilation": 3}, "weight spans 7 pixels in height"),
    (FLOAT, {"bias": float32(2, 4)}, "bias has shape (2, 4); it must be (4,) or (1, 4, 1, 1)"),
    (FLOAT, {"bias": float32(2, 4, 1, 1)}, "or (2, 4, 3, 4), the shape of the result"),
    (PACKED, {"bias": spec((1, 4, 1, 1), np.int32)}, "it must be (4,) or (1, 1, 1, 1, 4)"),
    (FLOAT, {"z": float32(1, 4, 1, 1)}, "z has shape (1, 4, 1, 1); it must be (2, 4, 3, 4)"),
    (PLAIN, {"z": int8(2, 4, 3, 4)}, "z_scale is missing"),
    (PLAIN, {"z": int8(2, 4, 3, 4), "z_scale": 0.0}, "z_scale is 0.0"),
    (PLAIN, {"x_scale": 1e-20, "weight_scale": 1e-20}, "x_scale * weight_scale is 9.99"),
    (PLAIN, {"x_scale": 1e20, "weight_scale": 1e20}, "x_scale * weight_scale is 1.00"),
    *(
        (
            PLAIN,
            {"weight_scale": np.ones(shape)},
            f"{shape}; it must be one number, or a sequence of 4",
        )
        for shape in ((0,), (1,), (8,), (2, 4), (4, 1))
    ),
    *(
        (PLAIN, {"weight_scale": (1, 1, value, 0)}, f"weight_scale[2] is {value}; it must be a pos")
        for value in (0.0, -1.0, 1e-39, 1e39, np.inf, np.nan)
    ),
    (
        PLAIN,
        {"x_scale": 1e20, "weight_scale": (1, 1e20, 1, 1)},
        "x_scale * weight_scale[1] is 1.00",
    ),
    (PLAIN, {"x_scale": (1, 1, 1, 1)}, "x_scale is a sequence; it must be one number"),
    (FLOAT, {"weight_scale": (1, 1, 1, 1)}, "weight_scale is a sequence; it must be left out"),
    *((PLAIN, {name: None}, f"{name} is missing") for name in SCALES),
    *(
        (PLAIN, {name: value}, f"{name} is {value}; it must be a positive normal float32")
        for name in SCALES
        for value in (0.0, -1.0, 1e-39, 1e39, np.inf, np.nan)
    ),
    *((FLOAT, {name: 1.0}, f"{name} is 1.0; it must be left out") for name in (*SCALES, "z_scale")),
]


@pytest.mark.parametrize(("valid", "change", "message"), REFUSED, ids=[row[2] for row in REFUSED])
def test_a_broken_rule_is_named(valid, change, message):
    problem_of(OPERATOR, **valid)
    with pytest.raises(RejectedError, match=re.escape(message)):
        problem_of(OPERATOR, **valid | change)


def test_z_scale_is_ignored_without_z():
    assert problem_of(OPERATOR, **PLAIN, z_scale=-1.0) == problem_of(OPERATOR, **PLAIN)


def plan(backend, call, **options):
    inputs, parameters = backend.engine.operators[OPERATOR].split(call)
    return backend.engine.plan(OPERATOR, inputs, parameters, Options(**options))


@pytest.mark.parametrize(
    ("x", "weight", "padding", "products"),
    [
        ((1, 1, 4096, 4096), (1, 1, 1, 2047, 2047), 0, (2047 * 2050) ** 2),
        ((2**40, 8, 2**40, 2**40), (2**40, 8, 8, 1, 1), 0, 2**126),
        ((1, 8, 1, 1), (1, 8, 8, 3, 3), 2**31 - 1, 2**72),
    ],
)
def test_absurd_calls_plan_and_own_up_to_their_work(backend, x, weight, padding, products):
    call = {"x": int8(*x), "weight": int8(*weight), "padding": padding, **SCALES}
    assert plan(backend, call).problem.work >= products


@pytest.mark.parametrize(
    ("weight", "size", "usable"),
    [
        ((8, 2, 1, 1), 6, "mma_implicit_gemm dp4a_gemm_wide dp4a_gemm dp4a_implicit_gemm direct"),
        ((8, 2, 1, 1), 5, "mma_implicit_gemm dp4a_gemm dp4a_implicit_gemm direct"),
        ((8, 2, 3, 3), 6, "mma_implicit_gemm dp4a_implicit_gemm direct"),
        ((4, 2, 3, 3), 6, "direct"),
        ((8, 2, 3, 3), 2**15, "direct"),
        ((8, 2, 200, 200), 200, "direct"),
    ],
)
def test_which_cuda_algorithms_serve_a_shape(emulated, weight, size, usable):
    call = PACKED | {"x": int8(1, 2, size, size, 4), "weight": int8(1, *weight, 4)}
    names = plan(emulated, call).usable_algorithms
    assert [name for name in names if name != "naive"] == usable.split()


def test_cards_without_int8_tensor_cores_get_dp4a(emulated, monkeypatch):
    monkeypatch.setattr(emulated.device, "compute_capability", 70)
    call = PACKED | {"weight": int8(2, 8, 2, 3, 3, 4)}
    assert plan(emulated, call).algorithm_name == "dp4a_implicit_gemm"


def test_only_unpacked_input_needs_workspace_on_tensor_cores(emulated):
    packed, plain = {"weight": int8(2, 8, 2, 3, 3, 4)}, {"weight": int8(2, 8, 8, 3, 3)}
    assert plan(emulated, PACKED | packed, workspace_limit=0).algorithm_name == "mma_implicit_gemm"
    assert plan(emulated, PLAIN | plain, workspace_limit=0).algorithm_name == "direct"
    assert plan(emulated, PLAIN | plain).workspace == PLAIN["x"].size + plain["weight"].size
