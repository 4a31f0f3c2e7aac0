"""From JPEG files to a normalised batch in a GPU's memory, through a server on the same host."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

import opwire
from benchmarks.jobs import frame, photographs
from benchmarks.report import Figure, Report, Row, Target
from benchmarks.settings import Settings

TARGET = Target("GPU JPEGs to a batch / torchvision's GPU decoder", 1)

_TABLE = "GPU JPEGs to a batch"


def run(settings: Settings, report: Report, device: str) -> None:
    """`device` is "cuda", except in a test."""
    count = settings.sizes.files
    names = {size: f"{count} of {size[1]}x{size[0]}" for size in settings.sizes.photographs}
    for size, name in names.items():
        if settings.wants(_TABLE, name):
            with (
                report.attempting(_TABLE, name, [TARGET]),
                tempfile.TemporaryDirectory() as folder,
                frame.serving(device) as served,
            ):
                paths = photographs.write(Path(folder), size, count)
                cells = _measure(paths, served, settings, device)
                report.add(Row(_TABLE, name, cells, {TARGET: cells["ratio"].value}))


def _measure(
    paths: Sequence[Path], served: frame.Served, settings: Settings, device: str
) -> dict[str, object]:
    def ours(client: opwire.Client) -> opwire.RemoteTensor:
        graph = client.graph()
        return graph.run(opwire.keep(photographs.from_files(paths, graph)))

    def peer() -> torch.Tensor:
        batch = photographs.with_torchvision(paths, device)
        batch[-1, -1, -1, -1].item()  # Waits for the GPU.
        return batch

    clients = {
        "opwire": served.client,
        "host": served.client.with_options(algorithm={"decode_images": "host"}),
    }
    for client in clients.values():
        photographs.require_alike(ours(client).numpy(), peer, "torchvision")
    steps = {name: partial(ours, client) for name, client in clients.items()}
    costs = frame.race({**steps, "peer": peer}, served, settings.effort)
    cells = frame.cells(costs["opwire"], costs["peer"], frame.bytes_moved(ours, served.client))
    return cells | {
        "server's CPU": Figure(costs["opwire"].server_cpu * 1e3, " ms"),
        "with the algorithm host": costs["host"].time,
    }
