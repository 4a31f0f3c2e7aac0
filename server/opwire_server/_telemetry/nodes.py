"""A call's nodes with their times, as the log, the caller's report and a trace all show them."""

from collections.abc import Sequence
from typing import NamedTuple

from opwire_kernels.tensors import TensorSpec
from opwire_server._pipeline.calls import Call, DeviceUse
from opwire_server._planning.requests import MAX_NAME_LENGTH

_MAX_DESCRIBED_TENSORS = 16  # A concatenation may have hundreds of inputs.


class TimedNode(NamedTuple):
    name: str
    operator: str
    algorithm: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    use: DeviceUse | None  # None if the call ended before this node began.

    @property
    def device_seconds(self) -> float:
        return self.use.seconds if self.use else 0.0

    @property
    def seconds(self) -> float:
        """From its start to its end, with other calls' turns in between."""
        return max(self.use.end - self.use.start, self.use.seconds) if self.use else 0.0


def timed_nodes(call: Call) -> list[TimedNode]:
    """The call's nodes, in running order. A call refused before planning has none."""
    if call.plan is None:
        return []
    specs = {**call.plan.specs, **call.actual_specs}
    return [
        TimedNode(
            step.node.name[:MAX_NAME_LENGTH],
            step.node.operator.name,
            step.plan.algorithm_name,
            [specs[name] for name in step.node.inputs if name is not None],
            [specs[name] for name in step.node.outputs],
            call.device_use.get(position),
        )
        for position, step in enumerate(call.plan.steps)
    ]


def slowest(nodes: Sequence[TimedNode], count: int) -> list[TimedNode]:
    """The `count` slowest nodes, in their original order."""
    ranked = sorted(range(len(nodes)), key=lambda position: -nodes[position].seconds)
    return [nodes[position] for position in sorted(ranked[:count])]


def describe(specs: Sequence[TensorSpec]) -> list[str]:
    return [f"{spec.dtype}{list(spec.shape)}" for spec in specs[:_MAX_DESCRIBED_TENSORS]]
