"""Trains in DataLoader workers while the parent has a backward pass pending.

It is a script because the process that forks must not also be a gRPC server.
"""

import torch

import opwire
import opwire.torch

OFFSET = torch.zeros(1, 2, 2, 2)


class WeightGradients(torch.utils.data.Dataset):
    def __init__(self, layer):
        self.layer = layer

    def loss(self, brightness):
        image = torch.full((1, 1, 2, 2), float(brightness))
        return self.layer(image, OFFSET).sum()

    def __len__(self):
        return 4

    def __getitem__(self, brightness):
        return torch.autograd.grad(self.loss(brightness), self.layer.weight)[0].item()


if __name__ == "__main__":
    with opwire.Client() as client:
        dataset = WeightGradients(opwire.torch.DeformConv2d(1, 1, 1, client=client))
        pending = dataset.loss(10)
        with client.put([1.0]) as parents_tensor:
            for method, workers in (("fork", 2), ("spawn", 1)):
                loader = torch.utils.data.DataLoader(
                    dataset, batch_size=None, num_workers=workers, multiprocessing_context=method
                )
                print(method, list(loader))
            pending.backward()
            print("parent", dataset.layer.weight.grad.item(), parents_tensor.numpy())
