"""Against torchvision, finite differences, and float64."""

import functools

import numpy as np
import pytest

from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32
from tests.kernels.deform_conv.calls import DATA, FILTER, FORWARD, OPERATORS, call, layer
from tests.support.backends import reference

TENSORS = ("x", "weight", "offset", "mask", "bias", "grad")


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (2, 16, 12, 9), "deformable_groups": 2},
        {"groups": 2, "size": (2, 3), "stride": (2, 1), "padding": (0, 2), "dilation": (1, 2)},
        {"shape": (1, 6, 7, 8), "groups": 6, "deformable_groups": 3, "flip": True},
    ],
)
def test_all_three_operators_agree_with_torchvision(backend, options):
    torch, vision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    tensors = layer(**options)
    x, weight, offset, mask, bias, grad = (
        torch.tensor(tensors[name], dtype=torch.float64, requires_grad=True) for name in TENSORS
    )
    steps = [tensors[name] for name in ("stride", "padding", "dilation")]
    filters = weight.flip(2, 3) if tensors["flip"] else weight
    y = vision.ops.deform_conv2d(x, offset, filters, bias, *steps, mask)
    y.backward(grad)
    results = {FORWARD: [y.detach()], DATA: [x.grad, offset.grad, mask.grad], FILTER: [weight.grad]}
    for operator, wanted in results.items():
        expected = tuple(tensor.float().numpy() for tensor in wanted)
        backend.check(operator, expected=expected, **call(operator, tensors))


def test_gradients_match_finite_differences(backend):
    tensors = layer(groups=2, deformable_groups=4, flip=True)
    # Away from whole positions the result is a quadratic, whose central differences are exact.
    tensors["offset"] = np.floor(tensors["offset"]) + np.clip(tensors["offset"] % 1, 0.2, 0.8)
    gradients = backend.run(DATA, **call(DATA, tensors))
    gradients += (backend.run(FILTER, **call(FILTER, tensors)),)
    generator = np.random.default_rng(0)

    def loss(name, step):
        y = backend.run(FORWARD, **call(FORWARD, {**tensors, name: tensors[name] + step}))
        return np.sum(y * tensors["grad"], dtype=float)

    for name, gradient in zip(("x", "offset", "mask", "weight"), gradients, strict=True):
        step = generator.uniform(-0.1, 0.1, gradient.shape).astype(FLOAT32)
        difference = (loss(name, step) - loss(name, -step)) / 2
        assert difference == pytest.approx(np.sum(gradient * step, dtype=float), abs=1e-3), name


def test_a_five_axis_weight_is_the_same_bytes(backend):
    tensors = layer(groups=2)
    grouped = {**tensors, "weight": tensors["weight"].reshape(2, 3, 2, 3, 3)}
    y, weight_grad = (reference(name, **call(name, tensors)) for name in (FORWARD, FILTER))
    backend.check(FORWARD, expected=y, **call(FORWARD, grouped))
    backend.check(FILTER, expected=weight_grad.reshape(2, 3, 2, 3, 3), **call(FILTER, grouped))


@functools.cache
def narrow_call_and_wide_results(operator, dtype, shape, size):
    tensors = layer(shape, 4, size=size, dtype=dtype)
    wide = {**tensors, **{name: tensors[name].astype(FLOAT32) for name in TENSORS}}
    results = reference(operator, **call(operator, wide))
    return call(operator, tensors), results if operator == DATA else (results,)


@pytest.mark.slow
@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(("shape", "size"), [((2, 64, 9, 9), (3, 3)), ((1, 8, 200, 200), (1, 2))])
@pytest.mark.parametrize(("dtype", "bound"), [(FLOAT16, 2e-3), (BFLOAT16, 1e-2)], ids=str)
def test_sixteen_bit_results_keep_their_relative_error(
    backend, dtype, bound, shape, size, operator
):
    arguments, expected = narrow_call_and_wide_results(operator, dtype, shape, size)
    for _, results in backend.run_each(operator, **arguments):
        for result, wanted in zip(results, expected, strict=True):
            assert np.linalg.norm(result.astype(float) - wanted) < bound * np.linalg.norm(wanted)
