"""Trains a deformable layer to undo a known warp of a photograph, from a machine with no GPU.

PyTorch runs the training loop here; the operators and their gradients run on the server at
OPWIRE_ADDRESS. Needs opwire[torch] and scikit-image.
"""

import numpy as np
import skimage
import torch

import opwire
import opwire.torch

SIZE = 64
KNOTS = 6  # The offsets are a smooth surface through KNOTS x KNOTS learned values.
STEPS = 60


class Unwarp(torch.nn.Module):
    def __init__(self, client):
        super().__init__()
        self.client = client
        self.knots = torch.nn.Parameter(torch.zeros(1, 2, KNOTS, KNOTS))
        self.conv = opwire.torch.DeformConv2d(3, 3, kernel_size=3, bias=False, client=client)
        torch.nn.init.dirac_(self.conv.weight)  # It starts by passing the image through.

    def shifts(self):
        """How far down and to the right each pixel looks."""
        return opwire.torch.resize(self.knots, SIZE, mode="cubic", client=self.client)

    def forward(self, image):
        border = [(0, 0), (0, 0), (1, 1), (1, 1)]
        padded = opwire.torch.pad(image, border, mode="replicate", client=self.client)
        return self.conv(padded, self.shifts().repeat(1, 9, 1, 1))  # All nine taps move alike.


def warp_shifts():
    """A swell of up to two pixels, which leaves the edges in place."""
    down, across = np.mgrid[:SIZE, :SIZE] * np.pi / (SIZE - 1)
    return 2 * np.sin(down) * np.sin(across) * np.array([1, -0.75])[:, None, None]


def photographs():
    """The warped photograph and the original, as batches of one."""
    photo = skimage.transform.resize(skimage.data.astronaut(), (SIZE, SIZE)).transpose(2, 0, 1)
    positions = np.mgrid[:SIZE, :SIZE] + warp_shifts()
    warped = np.stack([skimage.transform.warp(plane, positions, order=3) for plane in photo])
    return torch.tensor(warped[None]).float(), torch.tensor(photo[None]).float()


def train(model, warped, original):
    """Yields the loss of each step."""
    optimizer = torch.optim.Adam(
        [{"params": [model.knots], "lr": 0.1}, {"params": model.conv.parameters(), "lr": 0.002}]
    )
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(warped), original)
        loss.backward()
        optimizer.step()
        yield loss.item()


def main():
    torch.manual_seed(0)
    with opwire.Client() as gpu:
        for step, loss in enumerate(train(Unwarp(gpu), *photographs()), start=1):
            if step == 1 or step % 10 == 0:
                print(f"step {step:2}: loss {loss:.6f}")


if __name__ == "__main__":
    main()
