"""Trains a model that FSDP shards over two processes, and compares it with one in PyTorch alone."""

import sys

import torch
import torch.distributed as distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

import opwire
from tests.pytorch.support import Network, assert_close

RANKS = 2


def by_parameter(model):
    mesh = init_device_mesh("cpu", (RANKS,))
    fully_shard(model.conv, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def flattened(model):
    model.conv = FullyShardedDataParallel(model.conv, device_id=torch.device("cpu"))
    return FullyShardedDataParallel(model, device_id=torch.device("cpu"))


def trained(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    return model


if __name__ == "__main__":
    rank = int(sys.argv[1])
    distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    x = torch.randn(RANKS, 2, 6, 7)
    expected = trained(Network(), x)(x)
    with opwire.Client() as client, torch.no_grad():
        for shard in (by_parameter, flattened):
            with torch.enable_grad():
                model = trained(shard(Network(client)), x[rank : rank + 1])
            assert_close(model(x), expected)
            print(shard.__name__)
    distributed.destroy_process_group()
