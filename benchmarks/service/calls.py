"""Whole calls through a CPU server, the wire included."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import opwire
from benchmarks.report import DisagreementError, Figure, Report, Row, Target
from benchmarks.settings import Settings, shape_name
from benchmarks.timing import Step, interleave, repeating
from benchmarks.workloads import deform_conv, resize
from opwire_kernels.tensors import FLOAT32
from tests.support.servers import ServerProcess

TARGETS = (
    DEFORM := Target("deformable forward through the server / local torchvision", 2),
    GRAPH := Target("a graph of ten small operators / ten calls", 4),
)

_TABLE = "Calls through the server"
_BORDER = [(0, 0), (0, 0), (1, 1), (1, 1)]
_TEN_OPERATORS: Sequence[tuple[str, dict[str, Any]]] = (
    ("relayout", {"source": "NHWC", "target": "NCHW"}),
    ("cast", {"dtype": "float32", "scale": 1 / 255}),
    ("resize", {"size": 24}),
    ("pad", {"pad_width": _BORDER, "mode": "reflect"}),
    ("resize", {"size": 32, "mode": "cubic"}),
    ("pad", {"pad_width": _BORDER}),
    ("resize", {"size": 16, "mode": "area"}),
    ("pad", {"pad_width": _BORDER, "mode": "replicate"}),
    ("cast", {"dtype": "uint8", "scale": 255}),
    ("relayout", {"source": "NCHW", "target": "NHWC"}),
)


def run(settings: Settings, report: Report) -> None:
    deformable = f"deformable forward, float32 {shape_name(settings.sizes.deformable[0])}"
    for name, contestants, peer, target in (
        (deformable, _deformable, "local torchvision", DEFORM),
        ("a graph of ten small operators", _graph, "ten calls", GRAPH),
    ):
        if not settings.wants(_TABLE, name):
            continue
        with (
            report.attempting(_TABLE, name, [target]),
            ServerProcess() as server,
            opwire.Client(server.address) as client,
        ):
            turns = [repeating(step) for step in contestants(client, settings)]
            ours, theirs = interleave(turns, settings.remote_effort)
            ratio = theirs.median / ours.median
            cells = {"opwire": ours, "peer": peer, "its time": theirs, "ratio": Figure(ratio)}
            report.add(Row(_TABLE, name, cells, {target: ratio}))


def _deformable(client: opwire.Client, settings: Settings) -> tuple[Step, Step]:
    workload = deform_conv.forward(settings.sizes.deformable[0], FLOAT32, "cpu")
    (call,), (way,) = workload.calls, workload.ways
    remote = functools.partial(client.deform_conv2d, **call.arguments)
    workload.check([remote()], way.results(), f"the server and {way.peer}")
    return remote, way.steps[0]


def _graph(client: opwire.Client, settings: Settings) -> tuple[Step, Step]:
    picture = resize.frames((1, 32, 32, 3))

    def chain(operators: Any) -> Any:
        value = picture
        for name, parameters in _TEN_OPERATORS:
            value = getattr(operators, name)(value, **parameters)
        return value

    def as_graph() -> Any:
        graph = client.graph()  # Recording it is part of the cost.
        return graph.run(chain(graph))

    if not np.array_equal(as_graph(), chain(client)):
        raise DisagreementError("the graph and the calls differ")
    return as_graph, functools.partial(chain, client)
