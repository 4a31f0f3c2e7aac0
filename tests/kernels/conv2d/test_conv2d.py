"""conv2d against PyTorch's, and its refusals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opwire
from opwire_kernels.errors import RejectedError
from opwire_kernels.ops.deform_conv.spec import DTYPES
from opwire_kernels.tensors import FLOAT16, FLOAT32, FLOAT64, INT8, spec
from tests.kernels.conv2d.cases import LAYERS, layer
from tests.support.backends import problem_of


@pytest.fixture(scope="module")
def pytorch():
    """Its result, computed in float64 and rounded once."""
    torch = pytest.importorskip("torch")

    def convolve(x, weight, bias, **parameters):
        wide = [a if a is None else torch.from_numpy(a.astype(FLOAT64)) for a in (x, weight, bias)]
        y = torch.nn.functional.conv2d(*wide, groups=x.shape[1] // weight.shape[1], **parameters)
        return y.numpy().astype(x.dtype)

    return convolve


@st.composite
def layers(draw):
    def pair(lowest, highest):
        return draw(st.tuples(*[st.integers(lowest, highest)] * 2))

    size, stride, padding, dilation, spare = (
        pair(1, 4),
        pair(1, 3),
        pair(0, 3),
        pair(1, 2),
        pair(0, 9),
    )
    axes = zip(size, padding, dilation, spare, strict=True)
    image = [max((k - 1) * d + 1 - 2 * p, 1) + more for k, p, d, more in axes]
    batch, groups = pair(1, 3)
    channels, filters = draw(st.sampled_from((1, 2, 3, 8))), draw(st.integers(1, 7))
    return layer(
        draw(st.sampled_from(DTYPES)),
        (batch, groups * channels, *image),
        groups * filters,
        size,
        groups,
        bias=draw(st.booleans()),
        stride=stride,
        padding=padding,
        dilation=dilation,
    )


@given(layers())
def test_results_are_pytorchs(backend, pytorch, call):
    backend.check("conv2d", expected=pytorch(**call), **call)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16])
def test_nan_and_infinity_spread_as_in_pytorch(backend, pytorch, dtype, name):
    call = layer(dtype, **LAYERS[name])
    call["x"][0, 0, 0, 0], call["x"][0, -1, -1, 2], call["x"][1, 1, 2, -1] = np.inf, -np.inf, np.nan
    call["weight"][1, 0, 0, 0] = 0
    expected = pytorch(**call)
    assert np.isnan(expected).any()
    assert np.isinf(expected).any()
    assert np.isfinite(expected).mean() > 0.5
    backend.check("conv2d", expected=expected, **call)


def test_padding_is_zeros_that_an_infinite_weight_turns_into_nan(backend):
    x, weight = np.ones((1, 1, 1, 2), FLOAT32), np.float32([[[[np.inf, 1]]]])
    expected = np.float32([[[[np.nan, np.inf, np.inf]]]])
    backend.check("conv2d", x=x, weight=weight, padding=(0, 1), expected=expected)


def test_steps_may_be_huge(backend):
    most = 2**31 - 1
    backend.check("conv2d", **layer(FLOAT32, (2, 2, 3, 3), 2, stride=most, padding=most))
    backend.check("conv2d", **layer(FLOAT32, (2, 2, 3, 3), 2, dilation=most, padding=most))


def test_an_empty_batch_gives_an_empty_result(any_client):
    y = any_client.conv2d(np.ones((0, 2, 5, 5), FLOAT16), np.ones((3, 2, 2, 2), FLOAT16))
    assert (y.shape, y.dtype) == ((0, 3, 4, 4), FLOAT16)


def test_tf32_is_used_only_on_request(emulated_server):
    x, weight = np.full((1, 8, 4, 4), 1 + 2**-15, FLOAT32), np.ones((8, 8, 1, 1), FLOAT32)
    with opwire.Client(emulated_server.address) as gpu:
        assert (gpu.conv2d(x, weight) == 8 + 2**-12).all()
        assert (gpu.with_options(tf32=True).conv2d(x, weight) == 8).all()


def test_depthwise_layers_build_no_columns(backend):
    call = {"x": spec((8, 256, 56, 56), FLOAT32), "weight": spec((256, 1, 7, 7), FLOAT32)}
    assert backend.plan("conv2d", **call).algorithm_name in ("correlate", "direct")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": spec((1, 4, 5, 5), INT8)}, "x has dtype int8; it must be float32, float16 or"),
        ({"weight": spec((6, 4, 3, 3), FLOAT64)}, r"pass weight.astype\('float32'\)"),
        ({"bias": spec(6, FLOAT16)}, "bias has dtype float16"),
        ({"bias": spec(4, FLOAT32)}, r"bias has shape \(4,\); it must be \(6,\)"),
        ({"x": spec((4, 5, 5), FLOAT32)}, r"add the batch axis: x\[None\]"),
        ({"x": spec((1, 4, 0, 5), FLOAT32)}, "axis 2 must have length 1 or more"),
        ({"x": spec((1, 5, 5, 4), FLOAT32)}, "If x is NHWC"),
        ({"weight": spec((3, 3), FLOAT32)}, r"it must have 4 axes, \[OC, IC/G, KH, KW\]"),
        ({"weight": spec((6, 1, 3, 3), FLOAT32)}, "6 output channels must be a multiple of 4"),
        ({"dilation": 3}, "weight spans 7 pixels in height"),
        ({"stride": 0}, "stride is"),
        ({"padding": -1}, "padding is"),
    ],
)
def test_refusals_say_what_to_change(change, message):
    call = {"x": spec((1, 4, 5, 5), FLOAT32), "weight": spec((6, 4, 3, 3), FLOAT32)}
    with pytest.raises(RejectedError, match=message):
        problem_of("conv2d", **call | change)
