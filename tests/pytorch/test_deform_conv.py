import pytest

import opwire
from tests.pytorch.support import (
    NAMES,
    assert_close,
    assert_equal,
    conv_inputs,
    remote,
    torch,
    torchvision_conv,
    with_gradients,
)


@pytest.mark.parametrize("absent", [(), ("mask",), ("bias",), ("mask", "bias")])
@pytest.mark.parametrize(
    ("window", "output"),
    [
        ({}, (4, 5)),
        ({"padding": 1}, (6, 7)),
        ({"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}, (3, 7)),
    ],
)
def test_matches_torchvision(client, window, output, absent):
    inputs = {name: x for name, x in conv_inputs(output=output).items() if name not in absent}
    assert_close(
        with_gradients(remote.deform_conv2d(**inputs, **window, client=client), inputs.values()),
        with_gradients(torchvision_conv(**inputs, **window), inputs.values()),
    )


def test_takes_torchvisions_positional_order(client):
    x, offset, weight, bias, mask = conv_inputs(output=(3, 4)).values()
    arguments = x, offset, weight, bias, 2, 3, 3, mask
    expected = pytest.importorskip("torchvision.ops").deform_conv2d(*arguments)
    assert_close(remote.deform_conv2d(*arguments, client=client), expected)


def test_tensors_too_large_for_one_message(client):
    x = torch.randn(1, 8, 384, 384, requires_grad=True)
    weight = torch.randn(8, 8, 1, 1, requires_grad=True)
    y = remote.deform_conv2d(x, torch.zeros(1, 2, 384, 384), weight, client=client)
    expected = torch.einsum("nchw,oc->nohw", x.double(), weight[..., 0, 0].double()).float()
    for actual, exact in zip(*(with_gradients(z, [x, weight]) for z in (y, expected)), strict=True):
        assert (actual - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize(("dtype", "error"), [(torch.float16, 2e-3), (torch.bfloat16, 1e-2)])
def test_16_bit_dtypes(client, dtype, error):
    inputs = conv_inputs(dtype=dtype)
    wide = {name: x.detach().float().requires_grad_() for name, x in inputs.items()}
    actual = with_gradients(remote.deform_conv2d(**inputs, client=client), inputs.values())
    expected = with_gradients(torchvision_conv(**wide), wide.values())
    for narrow, exact in zip(actual, expected, strict=True):
        assert narrow.dtype == dtype
        assert (narrow - exact).norm() < error * exact.norm()


@pytest.mark.parametrize("narrow", [["offset", "mask"], ["input", "offset"]])
def test_autocast_computes_mixed_dtypes_in_float32(client, narrow):
    inputs = conv_inputs()
    inputs |= {name: inputs[name].bfloat16() for name in narrow}
    with torch.autocast("cpu"):
        y = remote.deform_conv2d(**inputs, client=client)
    wide = {name: x.float() for name, x in inputs.items()}
    expected = remote.deform_conv2d(**wide, client=client).to(inputs["input"].dtype)
    assert_equal(with_gradients(y, inputs.values()), with_gradients(expected, inputs.values()))


def test_mixed_dtypes_are_refused_without_autocast(client):
    inputs = conv_inputs()
    with pytest.raises(opwire.InvalidArgument, match=r"mask has dtype torch\.float16.*autocast"):
        remote.deform_conv2d(**inputs | {"mask": inputs["mask"].half()}, client=client)


def test_grouped_weight_gets_a_gradient_of_its_shape(client):
    inputs = conv_inputs(["weight"])
    grouped = inputs | {"weight": inputs["weight"].view(2, 3, 2, 3, 3)}
    assert_close(
        with_gradients(remote.deform_conv2d(**grouped, client=client), inputs.values()),
        with_gradients(torchvision_conv(**inputs), inputs.values()),
    )


def test_one_tensor_as_two_arguments(client):
    x = torch.randn(1, 2, 4, 4, requires_grad=True)
    inputs = {"input": x, "offset": x, "weight": torch.randn(3, 2, 1, 1)}
    assert_close(
        with_gradients(remote.deform_conv2d(**inputs, client=client), [x]),
        with_gradients(torchvision_conv(**inputs), [x]),
    )


def test_expanded_input_and_gradient(client):
    x = torch.ones(()).expand(1, 1, 4, 4)
    offset = torch.zeros(()).expand(1, 18, 4, 4)
    weight = torch.ones(1, 1, 3, 3, requires_grad=True)
    remote.deform_conv2d(x, offset, weight, padding=1, client=client).sum().backward()
    assert weight.grad[0, 0].tolist() == [[9, 12, 9], [12, 16, 12], [9, 12, 9]]


@pytest.mark.parametrize("make_grad", [torch.ones_like, lambda y: y.detach().requires_grad_()])
@pytest.mark.parametrize("name", NAMES[:3])
def test_double_backward_is_refused(client, name, make_grad):
    inputs = conv_inputs()
    y = remote.deform_conv2d(**inputs, client=client)
    (x_grad,) = torch.autograd.grad(y, inputs["input"], make_grad(y), create_graph=True)
    penalised = y.sum() + x_grad.square().sum()
    with pytest.raises(NotImplementedError, match="deform_conv2d: double backward"):
        torch.autograd.grad(penalised, inputs[name])


def test_create_graph_alone_gives_the_gradients(client):
    inputs = conv_inputs()
    y = remote.deform_conv2d(**inputs, client=client)
    assert_close(
        torch.autograd.grad(y.sum(), list(inputs.values()), create_graph=True),
        torch.autograd.grad(torchvision_conv(**inputs).sum(), list(inputs.values())),
    )
