"""`vmap`, the rest of `torch.func`, and forward-mode differentiation."""

import pytest

from tests.pytorch.support import BORDER, assert_close, conv_inputs, remote, torch, with_gradients

functional = torch.nn.functional
batching_rules = pytest.mark.skipif(torch.__version__ < "2.5", reason="it loops over the batch")

# The function, which takes the client last, and the shapes of its tensors.
CASES = {
    "pad": (lambda x, c: remote.pad(x, [(1, 2), (0, 1)], mode="reflect", client=c), [(3, 4)]),
    "pad of rank 7": (lambda x, c: remote.pad(x, [(1, 0)] * 7, client=c), [(1,) * 6 + (2,)]),
    "resize": (lambda x, c: remote.resize(x, (3, 5), client=c), [(2, 2, 4, 4)]),
    "NHWC": (lambda x, c: remote.resize(x, (3, 5), layout="NHWC", client=c), [(2, 4, 4, 2)]),
    "one hot": (
        lambda x, scores, c: remote.indexing_one_hot(x, scores.argmax(0), 0, client=c),
        [(3, 4), (3, 4)],
    ),
    "one hot from the end": (
        lambda x, scores, c: remote.indexing_one_hot(x, scores.argmax(-1), -1, client=c),
        [(3, 4), (3, 4)],
    ),
    "deform_conv2d": (
        lambda x, offset, weight, bias, c: remote.deform_conv2d(x, offset, weight, bias, client=c),
        [(2, 2, 4, 4), (2, 8, 3, 3), (3, 2, 2, 2), (3,)],
    ),
}
MAPPED = [
    (name, tuple(1 if mapped in (place, None) else None for place in range(len(shapes))))
    for name, (_, shapes) in CASES.items()
    for mapped in ([None, *range(len(shapes))] if len(shapes) > 1 else [None])
]


def stacked_inputs(name, axes):
    return [
        torch.randn(shape if axis is None else (shape[0], 3, *shape[1:]), requires_grad=True)
        for shape, axis in zip(CASES[name][1], axes, strict=True)
    ]


def samples(inputs, axes):
    for n in range(3):
        yield [x if axis is None else x[:, n] for x, axis in zip(inputs, axes, strict=True)]


@pytest.mark.parametrize(("name", "axes"), MAPPED, ids=str)
def test_vmap_gives_what_a_loop_gives(client, name, axes):
    def function(*tensors):
        return CASES[name][0](*tensors, client)

    inputs = stacked_inputs(name, axes)
    trained = inputs[:1] if "one hot" in name else inputs
    looped = torch.stack([function(*sample) for sample in samples(inputs, axes)])
    assert_close(
        with_gradients(torch.vmap(function, axes)(*inputs), trained),
        with_gradients(looped, trained),
    )


@pytest.mark.parametrize(("name", "axes"), MAPPED, ids=str)
def test_gradients_of_each_sample(client, name, axes):
    def loss(*tensors):
        return CASES[name][0](*tensors, client).square().sum()

    inputs = stacked_inputs(name, axes)
    trained = (0,) if "one hot" in name else tuple(range(len(inputs)))
    each = [
        torch.autograd.grad(loss(*sample), [sample[place] for place in trained])
        for sample in samples(inputs, axes)
    ]
    assert_close(
        torch.vmap(torch.func.grad(loss, trained), axes)(*inputs),
        tuple(map(torch.stack, zip(*each, strict=True))),
    )


@batching_rules
@pytest.mark.parametrize("name", ["pad", "resize", "one hot", "deform_conv2d"])
def test_vmap_over_the_data_is_one_call(calls, client, name):
    function, shapes = CASES[name]
    axes = (1, *[None] * (len(shapes) - 1))
    torch.vmap(lambda *tensors: function(*tensors, client), axes)(*stacked_inputs(name, axes))
    assert len(calls) == 1


@batching_rules
@pytest.mark.parametrize("name", ["pad", "resize"])
def test_vmap_over_no_samples(client, name):
    function, (shape,) = CASES[name]
    y = torch.vmap(lambda x: function(x, client))(torch.ones(0, *shape))
    assert y.shape == (0, *function(torch.ones(shape), client).shape)


def linear_operators(client):
    """The same function on a server and in PyTorch."""
    index = torch.randint(2, (1, 3, 4))

    def ours(x):
        y = remote.resize(remote.pad(x, BORDER, value=3, client=client), (3, 4), client=client)
        return remote.indexing_one_hot(y, index, 1, client=client).sin()

    def theirs(x):
        y = functional.pad(x, (2, 1, 1, 2), value=3)
        return functional.interpolate(y, (3, 4), mode="bilinear").gather(1, index[:, None]).sin()

    return ours, theirs


def tangent(function):
    def run(x):
        forward_ad = torch.autograd.forward_ad
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent

    return run


@pytest.mark.parametrize(
    "transform", [torch.func.jacrev, torch.func.jacfwd, torch.func.hessian, tangent]
)
def test_derivatives_of_the_linear_operators(client, transform):
    x, (ours, theirs) = torch.randn(1, 2, 2, 2), linear_operators(client)
    assert_close(transform(ours)(x), transform(theirs)(x))


@pytest.mark.parametrize("transform", [torch.func.jacfwd, tangent])
def test_forward_mode_through_deform_conv2d_raises_rather_than_give_zeros(client, transform):
    x, offset, weight, *_ = conv_inputs([]).values()
    with pytest.raises(NotImplementedError, match="deform_conv2d: forward-mode"):
        transform(lambda weight: remote.deform_conv2d(x, offset, weight, client=client))(weight)
