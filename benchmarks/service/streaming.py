"""Video frames through a simulated gigabit link with a round trip of 10 ms."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np

import opwire
from benchmarks.processes import helper
from benchmarks.report import DisagreementError, Figure, Report, Row, Target
from benchmarks.settings import Settings, Sizes
from benchmarks.timing import Rate, interleave, wall_clock
from benchmarks.workloads import resize
from opwire_kernels.tensors import Array
from tests.support.servers import ServerProcess

TARGETS = (FULL_LINK := Target("a gigabit link's use, with several frames in flight", 70, "%"),)

_TABLE = "A slow link"
_BYTES_PER_SECOND = 1e9 / 8
_DELAY = 0.005  # Each way.
_SEVERAL = 4

_Recipe: TypeAlias = Callable[[opwire.Graph, Array, Sizes], opwire.Value]


def _thumbnail(graph: opwire.Graph, frame: Array, sizes: Sizes) -> opwire.Value:
    small = graph.resize(frame, sizes.thumbnail, layout="NHWC")
    return graph.cast(graph.relayout(small, "NHWC", "NCHW"), "float16", scale=1 / 255)


def _padded_planes(graph: opwire.Graph, frame: Array, sizes: Sizes) -> opwire.Value:
    planes = graph.relayout(frame, "NHWC", "NCHW")
    return graph.pad(planes, [(0, 0), (0, 0), (4, 4), (0, 0)], mode="replicate")


def run(settings: Settings, report: Report) -> None:
    recipes = {"a frame in, a thumbnail out": _thumbnail, "a frame in and out": _padded_planes}
    for name, recipe in recipes.items():
        if not settings.wants(_TABLE, name):
            continue
        with (
            report.attempting(_TABLE, name, TARGETS),
            ServerProcess() as server,
            helper("benchmarks.link", server.address, _BYTES_PER_SECOND, _DELAY) as link,
            opwire.Client(server.address) as near,
            opwire.Client(link.receive()) as far,
        ):
            report.add(_measure(name, recipe, near, far, settings))


def _measure(
    name: str, recipe: _Recipe, near: opwire.Client, far: opwire.Client, settings: Settings
) -> Row:
    sizes = settings.sizes
    frame = resize.frames((1, *sizes.frame))

    def process(client: opwire.Client) -> Array:
        graph = client.graph()
        return graph.run(recipe(graph, frame, sizes))

    def stream(in_flight: int, _: float) -> float:
        count = in_flight * sizes.frames_in_a_row
        with ThreadPoolExecutor(in_flight) as pool:
            return wall_clock(lambda: list(pool.map(process, [far] * count))) / count

    if not np.array_equal(process(far), process(near)):
        raise DisagreementError("the link changed the result")
    turns = [functools.partial(stream, in_flight) for in_flight in (1, _SEVERAL)]
    alone, several = interleave(turns, settings.effort)
    use = 100 * frame.nbytes / several.median / _BYTES_PER_SECOND
    cells = {
        "1 in flight": Rate(alone.seconds),
        f"{_SEVERAL} in flight": Rate(several.seconds),
        "link's use": Figure(use, "%"),
    }
    return Row(_TABLE, name, cells, {FULL_LINK: use})
