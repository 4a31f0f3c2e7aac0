import numpy as np
import pytest

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")


class LocalUnwarp(torch.nn.Module):
    """The example's model, with PyTorch's and torchvision's operators."""

    def __init__(self, knots):
        super().__init__()
        self.knots = torch.nn.Parameter(torch.zeros(1, 2, knots, knots))
        self.conv = torchvision.ops.DeformConv2d(3, 3, 3, bias=False)
        torch.nn.init.dirac_(self.conv.weight)

    def forward(self, image):
        shifts = torch.nn.functional.interpolate(self.knots, image.shape[2:], mode="bicubic")
        padded = torch.nn.functional.pad(image, (1, 1, 1, 1), mode="replicate")
        return self.conv(padded, shifts.repeat(1, 9, 1, 1))


@pytest.fixture(autouse=True)
def one_thread():
    """On tensors this small, PyTorch's other threads only spin."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.slow
def test_learns_the_warp_along_torchvisions_loss_curve(run_example, client):
    example, lines = run_example("train_deformable")
    model, photographs = example.Unwarp(client), example.photographs()
    losses = list(example.train(model, *photographs))
    expected = list(example.train(LocalUnwarp(example.KNOTS), *photographs))

    np.testing.assert_allclose(losses, expected, rtol=0.01)
    assert losses[-1] < losses[0] / 10
    assert lines[-1] == f"step {example.STEPS}: loss {losses[-1]:.6f}"
    # A warp this gentle is nearly undone by its opposite.
    left_over = model.shifts().detach().numpy()[0] + example.warp_shifts()
    assert np.abs(left_over).mean() < np.abs(example.warp_shifts()).mean() / 4
