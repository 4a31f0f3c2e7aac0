"""Two parts of a network: a segmentation's last steps, and a block with deformable convolution."""

import io
import math
from functools import partial

import numpy as np
import torch
import torchvision
from PIL import Image
from torch.nn import functional

import opwire
from benchmarks.jobs import frame
from benchmarks.jobs.frame import Served
from benchmarks.report import DisagreementError, Figure, Report, Row, Target
from benchmarks.settings import Settings, shape_name
from benchmarks.workloads.base import SUM_TOLERANCE, Workload, noise
from opwire_kernels.tensors import FLOAT32, Array, Shape

TARGETS = (
    LABELS := Target("logits to a label map's PNG / torch and Pillow", 1),
    DOWNLOAD := Target("what comes down for that", 1, " MB", rule="at most"),
    BLOCK := Target("a deformable block in one call / torch and torchvision", 3),
)

_ENLARGEMENT = 8
_REGION = 16  # Logits change over about so many pixels, as they do from one object to the next.
_PNG_LEVEL = 3  # The server's. Pillow's default takes longer.
_MOST_OTHER_LABELS = 1e-4  # Where two classes tie, rounding decides.
_TAPS = 9


def run(settings: Settings, report: Report) -> None:
    logits, features = settings.sizes.logits, settings.sizes.deformable[0]
    scored_labels = {LABELS: "ratio", DOWNLOAD: "down"}
    rows = [
        ("Logits to a PNG", shape_name(logits[1:]), partial(_labels, logits), scored_labels),
        *(
            (
                "A deformable block",
                f"{shape_name(features)}, deformable groups: {groups}",
                partial(_block, features, groups),
                {BLOCK: "ratio"},
            )
            for groups in (1, 8)
        ),
    ]
    for table, name, measure, scored in rows:
        if settings.wants(table, name):
            with report.attempting(table, name, list(scored)), frame.serving() as served:
                cells = measure(served, settings)
                scores = {target: cells[column].value for target, column in scored.items()}
                report.add(Row(table, name, cells, scores))


def _labels(shape: Shape, served: Served, settings: Settings) -> dict[str, object]:
    coarse = noise((*shape[:2], *(math.ceil(side / _REGION) for side in shape[2:])), FLOAT32)
    smooth = functional.interpolate(torch.from_numpy(coarse), shape[2:], mode="bicubic")
    logits = smooth.numpy() + noise(shape, FLOAT32) / 10
    size = tuple(side * _ENLARGEMENT for side in shape[2:])

    def job(client: opwire.Client) -> bytes:
        graph = client.graph()
        labels = graph.cast(graph.argmax(graph.resize(logits, size), axis=1), "uint8")
        return graph.run(graph.encode_images(labels[..., None], format="png"))[0]

    def locally(planes: torch.Tensor) -> bytes:
        # `max` finds the indices several times as fast as `argmax` does.
        labels = functional.interpolate(planes, size, mode="bilinear").max(dim=1).indices
        file = io.BytesIO()
        Image.fromarray(labels[0].byte().numpy()).save(file, "png", compress_level=_PNG_LEVEL)
        return file.getvalue()

    peers = {
        str(layout): partial(locally, torch.from_numpy(logits).contiguous(memory_format=layout))
        for layout in (torch.contiguous_format, torch.channels_last)
    }
    png = job(served.client)
    for peer in peers.values():
        share = np.mean(_pixels(png) != _pixels(peer()))
        if share > _MOST_OTHER_LABELS:
            raise DisagreementError(f"opwire and torch differ in {share:.2%} of the labels")
    costs = frame.race(
        {"opwire": partial(job, served.client), **peers}, served, settings.remote_effort
    )
    best = min((costs[name] for name in peers), key=lambda cost: cost.time.median)
    cells = frame.cells(costs["opwire"], best, frame.bytes_moved(job, served.client))
    return cells | {"down": Figure(len(png) / 1e6, " MB")}


def _pixels(png: bytes) -> Array:
    return np.asarray(Image.open(io.BytesIO(png)))


def _block(shape: Shape, groups: int, served: Served, settings: Settings) -> dict[str, object]:
    """A 3x3 convolution predicts the offsets and the mask, as in DCNv2."""
    x, channels, offsets = noise(shape, FLOAT32), shape[1], 2 * groups * _TAPS
    scale = math.sqrt(channels * _TAPS)
    parameters = (  # The offsets come to about a pixel.
        noise((3 * groups * _TAPS, channels, 3, 3), FLOAT32) * (3 / scale),
        noise((3 * groups * _TAPS,), FLOAT32),
        noise((channels, channels, 3, 3), FLOAT32, seed=1) / scale,
        noise((channels,), FLOAT32),
    )
    remote = [served.client.put(array) for array in parameters]
    local = [torch.from_numpy(array) for array in parameters]

    def job(client: opwire.Client) -> Array:
        graph = client.graph()
        predicted = graph.conv2d(x, *remote[:2], padding=1)
        offset, mask = predicted[:, :offsets], graph.sigmoid(predicted[:, offsets:])
        y = graph.deform_conv2d(x, remote[2], offset, mask, remote[3], padding=1)
        return graph.run(graph.relu(y))

    def locally() -> torch.Tensor:
        images = torch.from_numpy(x)
        predicted = functional.conv2d(images, *local[:2], padding=1)
        offset, mask = predicted[:, :offsets], predicted[:, offsets:].sigmoid()
        y = torchvision.ops.deform_conv2d(images, offset, *local[2:], padding=1, mask=mask)
        return y.relu_()

    ours = partial(job, served.client)
    Workload([], [], SUM_TOLERANCE[FLOAT32]).check([ours()], [locally()], "opwire and torchvision")
    costs = frame.race({"opwire": ours, "peer": locally}, served, settings.remote_effort)
    return frame.cells(costs["opwire"], costs["peer"], frame.bytes_moved(job, served.client))
