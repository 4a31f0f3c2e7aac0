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


class Network(torch.nn.Module):
    """All four operators, on a server or, with no client, in PyTorch. Each has the same weights."""

    def __init__(self, client=None):
        super().__init__()
        self.client = client
        torch.manual_seed(3)
        self.offsets = torch.nn.Conv2d(2, 18, 3)
        if client is None:
            self.conv = pytest.importorskip("torchvision.ops").DeformConv2d(2, 3, 3)
        else:
            self.conv = remote.DeformConv2d(2, 3, 3, client=client)

    def forward(self, x):
        y = self.conv(x, self.offsets(x))
        size = 2 * y.shape[2], y.shape[3] + 1
        index = torch.ones(y.shape[0], *size, dtype=torch.int64)
        if self.client is None:
            y = torch.nn.functional.pad(y, (2, 1, 1, 2), value=0.5)
            y = torch.nn.functional.interpolate(y, size, mode="bilinear")
            return y.gather(1, index[:, None])
        y = remote.pad(y, BORDER, value=0.5, client=self.client)
        y = remote.resize(y, size, client=self.client)
        return remote.indexing_one_hot(y, index, 1, client=self.client)


def assert_like_pytorch(program, x):
    """`program` gives what `Network` gives without a server, and the same gradient."""
    x = x.detach().requires_grad_()
    assert_close(with_gradients(program(x), [x]), with_gradients(Network()(x), [x]))
