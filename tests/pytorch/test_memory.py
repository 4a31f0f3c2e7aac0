"""The storage and the memory format of what goes in and what comes out."""

import pytest

from tests.pytorch.support import (
    BORDER,
    assert_equal,
    chain,
    conv_inputs,
    remote,
    torch,
    torchvision_conv,
    with_gradients,
)
from tests.pytorch.test_arguments import OPERATORS

functional = torch.nn.functional

FORMATS = {
    "contiguous": lambda: torch.randn(2, 3, 5, 6),
    "channels last": lambda: torch.randn(2, 3, 5, 6).to(memory_format=torch.channels_last),
    "a crop of channels last": lambda: torch.randn(2, 7, 8, 4).permute(0, 3, 1, 2)[:, 1:, 2:, 2:],
    "one channel": lambda: torch.randn(2, 1, 5, 6).to(memory_format=torch.channels_last),
    "one pixel": lambda: torch.randn(2, 3, 1, 1).to(memory_format=torch.channels_last),
    "transposed": lambda: torch.randn(2, 3, 6, 5).mT,
    "expanded": lambda: torch.randn(2, 1, 5, 6).expand(2, 3, 5, 6),
}


def assert_freeable(*tensors):
    """FSDP frees a tensor's memory like this, and keeps the tensor."""
    for tensor in tensors:
        assert tensor.untyped_storage().resize_(0).nbytes() == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_inputs_results_and_gradients_can_be_freed(client, operator, dtype):
    x = torch.randn(2, 4, 6, 7, dtype=dtype, requires_grad=True)
    y = operator(x, client)
    grad = torch.ones_like(y)
    assert_freeable(x, y, grad, *torch.autograd.grad(y, x, grad))


def test_saved_inputs_can_be_freed_between_the_passes(client):
    inputs = conv_inputs()
    expected = with_gradients(chain(client, inputs), inputs.values())
    loss = chain(client, inputs)
    for tensor in inputs.values():
        values = tensor.detach().clone()
        assert_freeable(tensor)
        tensor.untyped_storage().resize_(values.nbytes)
        tensor.data.copy_(values)
    assert_equal(with_gradients(loss, inputs.values()), expected)


@pytest.mark.parametrize("make", FORMATS.values(), ids=FORMATS)
def test_resize_gives_pytorchs_memory_format(client, make):
    x = make()
    y = remote.resize(x, (4, 9), client=client)
    assert y.stride() == functional.interpolate(x, (4, 9), mode="bilinear").stride()
    assert_equal(y, remote.resize(x.contiguous(), (4, 9), client=client))


@pytest.mark.parametrize("mode", ["constant", "replicate"])
@pytest.mark.parametrize("make", FORMATS.values(), ids=FORMATS)
def test_pad_gives_pytorchs_memory_format(client, make, mode):
    x = make()
    y, expected = (
        remote.pad(x, BORDER, mode=mode, client=client),
        functional.pad(x, (2, 1, 1, 2), mode),
    )
    assert y.stride() == expected.stride()
    assert_equal(y, expected)


def test_pad_keeps_volumes_channels_last(client):
    x = torch.randn(2, 3, 4, 5, 6).to(memory_format=torch.channels_last_3d)
    y = remote.pad(x, [(0, 0), *BORDER], client=client)
    assert y.stride() == functional.pad(x, (2, 1, 1, 2)).stride()


def test_gradients_have_the_format_of_the_input(client):
    x = FORMATS["channels last"]().requires_grad_()
    y = remote.resize(remote.pad(x, BORDER, client=client), 4, client=client)
    assert torch.autograd.grad(y.sum(), x)[0].stride() == x.stride()


def test_strides_do_not_count_as_a_format_in_another_layout(client):
    x = torch.randn(2, 3, 4, 5).permute(0, 3, 1, 2)
    assert remote.resize(x, 6, layout="NHWC", client=client).is_contiguous()


def test_deform_conv2d_gives_torchvisions_memory_format(client):
    inputs = conv_inputs([])
    inputs["input"] = inputs["input"].to(memory_format=torch.channels_last)
    y = remote.deform_conv2d(**inputs, client=client)
    assert y.stride() == torchvision_conv(**inputs).stride()
