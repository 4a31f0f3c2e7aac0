"""From JPEG files on the caller's disk to a normalised batch in its memory."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

import opwire
from benchmarks.jobs import frame, photographs
from benchmarks.jobs.frame import Served
from benchmarks.processes import helper
from benchmarks.report import Figure, Report, Row, Target
from benchmarks.service import growth
from benchmarks.settings import Settings
from opwire_kernels.tensors import Array

TARGETS = (
    LARGE := Target("large JPEGs to a batch / Pillow and torchvision", 2),
    CALLER := Target("the caller's CPU for that / Pillow and torchvision's", 1 / 8, rule="at most"),
    SMALL := Target("small JPEGs to a batch / Pillow and torchvision", 1),
    LARGE_CORE := Target("large JPEGs, for each core / OpenCV or torchvision.io", 1.3),
    SMALL_CORE := Target("small JPEGs, for each core / OpenCV or torchvision.io", 1),
    LINK := Target("JPEGs over 100 Mbit/s / sending their pixels", 5),
    TIME := dataclasses.replace(growth.TIME, name="growth of time at 10x the JPEGs"),
    MEMORY := dataclasses.replace(growth.MEMORY, name="growth of peak memory at 10x the JPEGs"),
)

_LINK_BYTES_PER_SECOND = 100e6 / 8
_LINK_DELAY = 0.001  # Each way.


def run(settings: Settings, report: Report) -> None:
    small, middle, large = settings.sizes.photographs
    local, core = "JPEGs to a batch", "JPEGs to a batch, for each core"
    grown = {TIME: "growth of time", MEMORY: "growth of peak"}
    rows = [
        (local, small, _against_pillow, {SMALL: "ratio"}),
        *(
            (local, size, _against_pillow, {LARGE: "ratio", CALLER: "share"})
            for size in (middle, large)
        ),
        (core, small, _for_each_core, {SMALL_CORE: "ratio"}),
        *((core, size, _for_each_core, {LARGE_CORE: "ratio"}) for size in (middle, large)),
        ("JPEGs over 100 Mbit/s", middle, _over_a_link, {LINK: "ratio"}),
        *(("Ten times the JPEGs", size, _ten_times, grown) for size in (small, middle)),
    ]
    for table, size, measure, scored in rows:
        name = f"{settings.sizes.files} of {size[1]}x{size[0]}"
        if not settings.wants(table, name):
            continue
        with (
            report.attempting(table, name, list(scored)),
            tempfile.TemporaryDirectory() as folder,
            frame.serving(cores=1 if table == core else None) as served,
        ):
            paths = photographs.write(Path(folder), size, settings.sizes.files)
            cells = measure(paths, served, settings)
            scores = {target: cells[column].value for target, column in scored.items()}
            report.add(Row(table, name, cells, scores))


def _job(paths: Sequence[Path], client: opwire.Client, recipe=photographs.from_files) -> Array:
    graph = client.graph()
    return graph.run(recipe(paths, graph))


def _against_pillow(paths: Sequence[Path], served: Served, settings: Settings) -> dict[str, object]:
    ours, peer = partial(_job, paths, served.client), partial(photographs.with_pillow, paths)
    with _on_one_thread():  # As in a DataLoader's worker. Idle threads would spin on its account.
        photographs.require_alike(ours(), peer, "Pillow")
        costs = frame.race({"opwire": ours, "peer": peer}, served, settings.remote_effort)
    moved = frame.bytes_moved(partial(_job, paths), served.client)
    share = Figure(costs["opwire"].caller_cpu / costs["peer"].caller_cpu)
    return frame.cells(costs["opwire"], costs["peer"], moved) | {"share": share}


def _for_each_core(paths: Sequence[Path], served: Served, settings: Settings) -> dict[str, object]:
    """The CPU time of a server on one core, transport included, against a peer's on one thread."""
    ours = partial(_job, paths, served.client)
    peers = {
        "OpenCV": partial(photographs.with_opencv, paths),
        "torchvision.io": partial(photographs.with_torchvision, paths),
    }
    with _on_one_thread():
        photographs.require_alike(ours(), peers["torchvision.io"], "torchvision.io")
        by_area = partial(photographs.from_files, mode="area")  # OpenCV's filter for shrinking.
        photographs.require_alike(ours(by_area), peers["OpenCV"], "OpenCV")
        costs = frame.race({"opwire": ours, **peers}, served, settings.remote_effort)
    best = min(costs[name].caller_cpu for name in peers)
    return {
        "server's CPU": Figure(costs["opwire"].server_cpu * 1e3, " ms"),
        **{name: Figure(costs[name].caller_cpu * 1e3, " ms") for name in peers},
        "ratio": Figure(best / costs["opwire"].server_cpu),
        "moved": Figure(frame.bytes_moved(partial(_job, paths), served.client) / 1e6, " MB"),
        "caller's CPU": Figure(costs["opwire"].caller_cpu * 1e3, " ms"),
    }


def _over_a_link(paths: Sequence[Path], served: Served, settings: Settings) -> dict[str, object]:
    ours, peer = partial(_job, paths), partial(_job, paths, recipe=photographs.from_pixels)
    photographs.require_alike(ours(served.client), partial(peer, served.client), "sending pixels")
    with (
        helper("benchmarks.link", served.address, _LINK_BYTES_PER_SECOND, _LINK_DELAY) as link,
        opwire.Client(link.receive()) as far,
    ):
        steps = {"opwire": partial(ours, far), "peer": partial(peer, far)}
        costs = frame.race(steps, served, settings.effort)
    cells = frame.cells(costs["opwire"], costs["peer"], frame.bytes_moved(ours, served.client))
    return cells | {"peer moved": Figure(frame.bytes_moved(peer, served.client) / 1e6, " MB")}


def _ten_times(paths: Sequence[Path], served: Served, settings: Settings) -> dict[str, object]:
    _job(paths[:1], served.client)  # It loads the kernels.
    usual, large = (partial(_job, list(paths) * copies, served.client) for copies in (1, 10))
    input_bytes = sum(path.stat().st_size for path in paths)
    return growth.compare(usual, large, input_bytes, served.pid, settings)


@contextlib.contextmanager
def _on_one_thread() -> Iterator[None]:
    import cv2  # The GPU rows do without it.

    threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads[0])
        cv2.setNumThreads(threads[1])
