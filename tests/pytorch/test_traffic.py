"""What crosses the wire in each pass."""

import pytest

from tests.pytorch.conftest import Call
from tests.pytorch.support import (
    BORDER,
    NAMES,
    assert_close,
    conv_inputs,
    remote,
    torch,
    torchvision_conv,
    with_gradients,
)

DATA, FILTER = "deform_conv2d_backward_data", "deform_conv2d_backward_filter"
SELECTIONS = [
    (["input"], [DATA]),
    (["offset"], [DATA]),
    (["mask"], [DATA]),
    (["weight"], [FILTER]),
    (["offset", "weight"], [DATA, FILTER]),
    (["input", "offset", "weight", "mask"], [DATA, FILTER]),
]


def size_of(inputs, names):
    return sum(inputs[name].nbytes for name in names)


@pytest.mark.parametrize(
    ("trained", "kept"),
    [
        (NAMES, ["input", "offset", "weight", "mask"]),
        (["offset"], ["input", "offset", "weight", "mask"]),
        (["weight", "bias"], ["input", "offset", "mask"]),
        (["bias"], []),
        ([], []),
    ],
)
def test_forward_is_one_call_that_keeps_what_backward_reads(client, calls, stored, trained, kept):
    inputs = conv_inputs(trained)
    y = remote.deform_conv2d(**inputs, client=client)
    assert calls == [Call(["deform_conv2d"], 1 + len(kept), size_of(inputs, NAMES), y.nbytes)]
    assert stored() >= size_of(inputs, kept)


@pytest.mark.parametrize(("trained", "operators"), SELECTIONS)
def test_backward_is_one_call_for_the_trained_inputs(client, calls, trained, operators):
    inputs = conv_inputs(trained)
    y = remote.deform_conv2d(**inputs, client=client)
    actual = with_gradients(y, inputs.values())
    assert calls[1:] == [Call(operators, len(trained), y.nbytes, size_of(inputs, trained))]
    assert_close(actual, with_gradients(torchvision_conv(**inputs), inputs.values()))


@pytest.mark.parametrize(("asked", "operators"), SELECTIONS)
def test_backward_skips_gradients_that_are_not_asked_for(client, calls, asked, operators):
    inputs = conv_inputs()
    y = remote.deform_conv2d(**inputs, client=client)
    torch.autograd.grad(y.sum(), [inputs[name] for name in asked])
    assert calls[1:] == [Call(operators, len(asked), y.nbytes, size_of(inputs, asked))]


def test_the_gradient_of_bias_needs_no_call(client, calls):
    inputs = conv_inputs(["bias"])
    remote.deform_conv2d(**inputs, client=client).sum().backward()
    assert len(calls) == 1
    assert inputs["bias"].grad.tolist() == [2 * 4 * 5] * 6


def test_one_hot_backward_uploads_neither_index_nor_zeros(client, calls):
    x, index = torch.randn(8, 100, requires_grad=True), torch.arange(8)
    y = remote.indexing_one_hot(x, index, 1, client=client)
    y.sum().backward()
    assert [(call.uploaded, call.downloaded) for call in calls] == [
        (x.nbytes + index.nbytes, y.nbytes),
        (y.nbytes, x.nbytes),
    ]


def test_pad_and_resize_keep_nothing(client, calls):
    x = torch.randn(1, 2, 3, 4, requires_grad=True)
    padded = remote.pad(x, BORDER, client=client)
    y = remote.resize(padded, 5, client=client)
    y.sum().backward()
    assert calls == [
        Call(["pad"], 1, x.nbytes, padded.nbytes),
        Call(["resize"], 1, padded.nbytes, y.nbytes),
        Call(["resize_backward"], 1, y.nbytes, padded.nbytes),
        Call(["pad_backward"], 1, padded.nbytes, x.nbytes),
    ]
