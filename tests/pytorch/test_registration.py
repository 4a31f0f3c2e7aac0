"""The operators as PyTorch's dispatcher sees them."""

import pytest

import opwire
from tests.pytorch.support import BORDER, Network, conv_inputs, remote, torch
from tests.pytorch.test_linear_operators import LAYOUTS

TorchDispatchMode = pytest.importorskip("torch.utils._python_dispatch").TorchDispatchMode

DEVICES = "cpu", "meta"


def images(*shape, dtype=torch.float32, memory_format=torch.contiguous_format):
    x = torch.randn(shape or (2, 8, 3, 4)).to(dtype, memory_format=memory_format)
    return x.requires_grad_(dtype.is_floating_point)


CALLS = {
    "pad": lambda c: remote.pad(images(), BORDER, value=1.5, client=c),
    "pad, channels last": lambda c: remote.pad(
        images(memory_format=torch.channels_last), BORDER, mode="reflect", client=c
    ),
    "resize": lambda c: remote.resize(images(memory_format=torch.channels_last), 5, client=c),
    "resize, uint8": lambda c: remote.resize(images(dtype=torch.uint8), (1, 5), client=c),
    "resize, empty": lambda c: remote.resize(images(0, 2, 3, 4), 5, client=c),
    "one hot": lambda c: remote.indexing_one_hot(images(3, 4), torch.arange(3), -1, client=c),
    "deform_conv2d": lambda c: remote.deform_conv2d(**conv_inputs(), client=c),
    "deform_conv2d, bare": lambda c: remote.deform_conv2d(
        *list(conv_inputs(["weight"], output=(3, 7)).values())[:3],
        stride=(2, 1),
        padding=1,
        client=c,
    ),
}


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "opwire":
            self.calls.append((operator, arguments))
        return operator(*arguments, **keywords or {})


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_opcheck_of_both_passes(client, call):
    with Recording() as recording:
        y = call(client)
        if y.requires_grad:
            y.backward(torch.randn_like(y))
    assert len(recording.calls) == 1 + y.requires_grad
    for operator, arguments in recording.calls:
        trains = "deform_conv2d_backward" not in operator.name()  # It has no gradient.
        leaves = [
            each.detach().requires_grad_(trains and each.is_floating_point())
            if isinstance(each, torch.Tensor)
            else each
            for each in arguments
        ]
        assert set(torch.library.opcheck(operator, tuple(leaves)).values()) == {"SUCCESS"}


def test_meta_tensors_give_shapes_and_call_no_server(calls, client):
    with torch.device("meta"):
        model = Network(client)
        y = model(torch.ones(2, 2, 6, 7))
    y.sum().backward()
    assert (y.shape, y.is_meta) == ((2, 1, 8, 6), True)
    assert all(p.grad.shape == p.shape for p in model.parameters())
    assert calls == []


@pytest.mark.parametrize("layout", LAYOUTS)
def test_meta_resize_in_every_layout(client, layout):
    x = LAYOUTS[layout](images())
    real, meta = (remote.resize(x.to(d), (5, 6), layout=layout, client=client) for d in DEVICES)
    assert (meta.shape, meta.stride()) == (real.shape, real.stride())


def conv(client, **shapes):
    shapes = {"input": (1, 2, 4, 4), "offset": (1, 18, 2, 2), "weight": (3, 2, 3, 3), **shapes}
    return remote.deform_conv2d(**{n: torch.ones(s) for n, s in shapes.items()}, client=client)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("call", "culprit"),
    [
        (lambda c: remote.pad(torch.ones(2, 3), [(1, 1)], client=c), "pad_width"),
        (lambda c: remote.pad(torch.ones(2), [(-1, 0)], client=c), "pad_width"),
        (lambda c: remote.resize(torch.ones(2, 3, 4), 2, client=c), "x"),
        (lambda c: remote.resize(torch.ones(1, 1, 2, 2), 0, client=c), "size"),
        (lambda c: remote.resize(torch.ones(1, 1, 2, 2), 2, layout="CHW", client=c), "layout"),
        (lambda c: remote.indexing_one_hot(torch.ones(2, 3), torch.arange(2), 2, client=c), "axis"),
        (
            lambda c: remote.indexing_one_hot(torch.ones(2, 3), torch.arange(3), 1, client=c),
            "index",
        ),
        (lambda c: conv(c, input=(2, 4, 4)), "(input|x)"),
        (lambda c: conv(c, offset=(1, 18, 4, 4)), "offset"),
    ],
)
def test_shapes_that_give_no_result_are_refused(client, call, culprit, device):
    with torch.device(device), pytest.raises(opwire.InvalidArgument, match=rf": {culprit}\b"):
        call(client)
