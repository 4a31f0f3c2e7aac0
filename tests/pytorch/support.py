"""Importing this skips the importer's tests where PyTorch is absent."""

import pytest

torch = pytest.importorskip("torch")
remote = pytest.importorskip("opwire.torch")

NAMES = ("input", "offset", "weight", "bias", "mask")
BORDER = [(0, 0), (0, 0), (1, 2), (2, 1)]


def conv_inputs(trained=NAMES, *, batch=2, dtype=torch.float32, size=(6, 7), output=(4, 5)):
    """For a 3x3 filter with two groups and two deformable groups."""
    shapes = [(batch, 4, *size), (batch, 36, *output), (6, 2, 3, 3), (6,), (batch, 18, *output)]
    return {
        name: torch.randn(shape).to(dtype).requires_grad_(name in trained)
        for name, shape in zip(NAMES, shapes, strict=True)
    }


def torchvision_conv(**arguments):
    return pytest.importorskip("torchvision.ops").deform_conv2d(**arguments)


def with_gradients(y, inputs):
    """`y`, and the gradients of a seeded weighting of it that every dtype holds exactly."""
    grad = torch.randint(-8, 9, y.shape, generator=torch.Generator().manual_seed(1)) / 8
    trained = [tensor for tensor in inputs if tensor.requires_grad]
    return y, *torch.autograd.grad(y, trained, grad.to(y.dtype))


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def chain(client, inputs):
    """A loss that passes through all four operators."""
    y = remote.deform_conv2d(**inputs, client=client)
    y = remote.pad(y.tanh(), BORDER, mode="reflect", client=client)
    y = remote.resize(y, (3, 4), client=client)
    index = torch.arange(len(y) * 12).reshape(len(y), 3, 4) % 6
    return remote.indexing_one_hot(y, index, 1, client=client).square().sum()


def chain_gradients(client, inputs):
    return torch.autograd.grad(chain(client, inputs), list(inputs.values()))
