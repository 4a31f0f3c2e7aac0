"""Arguments as callers write them: each gives the plain result, or an error that names it."""

import numpy as np
import pytest

import opwire
from tests.pytorch.support import (
    BORDER,
    NAMES,
    assert_equal,
    chain,
    chain_gradients,
    conv_inputs,
    remote,
    torch,
    with_gradients,
)

# Each takes the first tensor and the client.
OPERATORS = {
    "pad": lambda x, client: remote.pad(x, BORDER, mode="replicate", client=client),
    "resize": lambda x, client: remote.resize(x, (3, 9), client=client),
    "indexing_one_hot": lambda x, client: remote.indexing_one_hot(
        x, torch.ones(2, 6, 7, dtype=torch.int64), 1, client=client
    ),
    "deform_conv2d": lambda x, client: remote.deform_conv2d(
        x, *(torch.full(shape, 0.25).to(dtype_of(x)) for shape in CONV_SHAPES), client=client
    ),
}
CONV_SHAPES = (2, 2, 6, 7), (3, 4, 1, 1)
VIEWS = {
    "transposed": lambda x: x.mT.contiguous().mT,
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: x.repeat_interleave(2, -1)[..., 1::2],
    "expanded": lambda x: x[:1, :, :1].expand(x.shape),
}


def on_a_gpu(x):
    """Has the metadata of such a tensor, and needs no GPU."""
    with torch._subclasses.FakeTensorMode():
        return torch.empty(x.shape, device="cuda:0")


def dtype_of(x):
    return x.dtype if isinstance(x, torch.Tensor) else torch.float32


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_views_give_what_their_copies_give(client, operator, view, dtype):
    x = view(torch.randn(2, 4, 6, 7, dtype=dtype)).requires_grad_()
    copy = x.detach().contiguous().requires_grad_()
    y, expected = operator(x, client), operator(copy, client)
    grad = view(torch.randn_like(y))
    y.backward(grad)
    expected.backward(grad.contiguous())
    assert_equal((y, x.grad), (expected, copy.grad))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_results_can_be_changed_in_place(client, operator, dtype):
    x = torch.randn(2, 4, 6, 7, dtype=dtype, requires_grad=True)
    assert_equal(
        with_gradients(operator(x, client).relu_(), [x]),
        with_gradients(operator(x, client).relu(), [x]),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_empty_batch(client, dtype):
    inputs = conv_inputs(batch=0, dtype=dtype)
    assert chain(client, inputs) == 0
    assert_equal(chain_gradients(client, inputs), tuple(map(torch.zeros_like, inputs.values())))


@pytest.mark.parametrize("spell", [iter, np.array, torch.tensor])
def test_parameters_in_other_spellings(client, spell):
    x = torch.randn(2, 4, 6, 7, requires_grad=True)

    def results(spell):
        y = remote.resize(remote.pad(x, spell(BORDER), client=client), spell([3, 4]), client=client)
        offset, weight = torch.zeros(2, 2, 2, 4), torch.ones(1, 4, 1, 1)
        y = remote.deform_conv2d(y, offset, weight, stride=spell([2, 1]), client=client)
        return with_gradients(y, [x])

    assert_equal(results(spell), results(list))


def test_backward_uses_the_parameters_as_they_were(client):
    x, widths = torch.zeros(2, requires_grad=True), [[1, 0]]
    y = remote.pad(x, widths, client=client)
    widths[0].reverse()
    y.backward(torch.tensor([1.0, 2, 3]))
    assert x.grad.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (torch.Tensor.numpy, "is of type ndarray; it must be a torch.Tensor"),
        (on_a_gpu, "is on the device cuda:0; it must be on the CPU"),
        (torch.Tensor.to_sparse, "is torch.sparse_coo; it must be a dense tensor"),
        (torch.Tensor.cfloat, "has dtype torch.complex64; opwire carries .*float32"),
        (lambda x: x.to(torch.float8_e5m2), "has dtype torch.float8_e5m2"),
    ],
)
@pytest.mark.parametrize("name", OPERATORS)
def test_unusable_tensors(client, name, spoil, message):
    with pytest.raises(opwire.InvalidArgument, match=f"{name}: (x|input) {message}"):
        OPERATORS[name](spoil(torch.ones(2, 4, 6, 7)), client)


@pytest.mark.parametrize("name", NAMES)
def test_every_tensor_is_checked(client, name):
    inputs = conv_inputs()
    with pytest.raises(opwire.InvalidArgument, match=f"{name} is on the device meta"):
        remote.deform_conv2d(**inputs | {name: inputs[name].to("meta")}, client=client)


@pytest.mark.parametrize("name", ["resize", "deform_conv2d"])
def test_float64_is_refused_before_backward_where_it_is_not_served(client, stored, name):
    x = torch.ones(2, 4, 6, 7, dtype=torch.float64, requires_grad=True)
    with pytest.raises(opwire.InvalidArgument, match=f"{name}.*float64.*float32"):
        OPERATORS[name](x, client)
    assert stored() == 0


@pytest.mark.parametrize("name", OPERATORS)
def test_wrong_kinds_of_client(client, cpu_server, name):
    address = cpu_server.address
    for wrong in (opwire.AsyncClient(address), client.graph(), address, None):
        message = f"{name}: client is of type {type(wrong).__name__}; it must be an opwire.Client"
        with pytest.raises(opwire.InvalidArgument, match=message):
            OPERATORS[name](torch.ones(2, 4, 6, 7), wrong)


@pytest.mark.parametrize(
    ("index", "axis", "message"),
    [([0, 3], 1, "index"), ([0, 1], 2, "axis is 2"), ([0, 1], None, "axis"), ([0, 1], "x", "axis")],
)
def test_bad_index_or_axis_keeps_nothing(client, stored, index, axis, message):
    x = torch.ones(2, 3, requires_grad=True)
    with pytest.raises(opwire.InvalidArgument, match=message):
        remote.indexing_one_hot(x, torch.tensor(index), axis, client=client)
    assert stored() == 0


def test_a_fill_value_cannot_be_trained(client):
    with pytest.raises(opwire.InvalidArgument, match="value requires a gradient"):
        remote.pad(torch.ones(2), [(1, 1)], value=torch.ones((), requires_grad=True), client=client)
