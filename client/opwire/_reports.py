"""What `info()` and `plan()` return."""

from collections.abc import Mapping
from dataclasses import dataclass

from opwire._terminal import table
from opwire._wire import messages
from opwire._wire.sizes import format_size
from opwire._wire.tensors import DType, dtype_from_code


@dataclass(frozen=True)
class OperatorInfo:
    name: str
    algorithms: tuple[str, ...]  # Those in use, the preferred one first.
    nondeterministic: tuple[str, ...]
    withdrawn: Mapping[str, str]  # Algorithms that failed their check at start-up, and how.

    def __str__(self) -> str:
        listed = [
            f"{name} (not deterministic)" if name in self.nondeterministic else name
            for name in self.algorithms
        ]
        withdrawn = [f"{name} (withdrawn: {why})" for name, why in self.withdrawn.items()]
        return ", ".join(listed + withdrawn)


@dataclass(frozen=True)
class Info:
    """A server as the caller's tenant sees it. Sizes are in bytes."""

    version: str
    device: str
    hardware: str
    tenant: str
    memory_limit: int
    memory_used: int
    stored_tensors: int
    running_calls: int
    waiting_calls: int
    limits: Mapping[str, int]
    operators: Mapping[str, OperatorInfo]

    def __str__(self) -> str:
        memory = f"{format_size(self.memory_used)} of {format_size(self.memory_limit)}"
        usage = [
            ("tenant", self.tenant),
            ("memory", f"{memory}; {self.stored_tensors} stored tensors"),
            ("calls", f"{self.running_calls} running, {self.waiting_calls} waiting"),
        ]
        return "\n".join(
            [
                f"opwire {self.version} on {self.device}: {self.hardware}",
                *table(usage),
                "limits",
                *table((name, f"{value:,}") for name, value in self.limits.items()),
                "operators",
                *table(self.operators.items()),
            ]
        )


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class NodePlan:
    name: str
    operator: str
    outputs: tuple[TensorType, ...]
    algorithm: str
    usable_algorithms: tuple[str, ...]
    workspace: int


@dataclass(frozen=True)
class Plan:
    """How a graph would run. Sizes are in bytes; work is multiply-adds plus elements moved."""

    peak_memory: int
    work: int
    nodes: tuple[NodePlan, ...]

    def __str__(self) -> str:
        rows = [
            (
                node.name,
                node.operator,
                ", ".join(map(str, node.outputs)),
                node.algorithm,
                format_size(node.workspace),
            )
            for node in self.nodes
        ]
        heading = ("node", "operator", "outputs", "algorithm", "workspace")
        summary = f"peak memory {format_size(self.peak_memory)}, work {self.work:,}"
        return "\n".join([summary, *table([heading, *rows])])


def read_info(reply: messages.GetInfoResponse) -> Info:
    return Info(
        version=reply.version,
        device=reply.device,
        hardware=reply.hardware,
        tenant=reply.tenant,
        memory_limit=reply.memory_limit,
        memory_used=reply.memory_used,
        stored_tensors=reply.stored_tensors,
        running_calls=reply.running_calls,
        waiting_calls=reply.waiting_calls,
        limits=dict(sorted(reply.limits.items())),
        operators={operator.name: _read_operator(operator) for operator in reply.operators},
    )


def _read_operator(operator: messages.OperatorInfo) -> OperatorInfo:
    in_use = [algorithm for algorithm in operator.algorithms if not algorithm.withdrawn]
    return OperatorInfo(
        operator.name,
        tuple(algorithm.name for algorithm in in_use),
        tuple(algorithm.name for algorithm in in_use if not algorithm.deterministic),
        {entry.name: entry.withdrawn for entry in operator.algorithms if entry.withdrawn},
    )


def read_plan(reply: messages.PlanResponse) -> Plan:
    nodes = tuple(
        NodePlan(
            node.name,
            node.operator,
            tuple(TensorType(tuple(out.shape), dtype_from_code(out.dtype)) for out in node.outputs),
            node.algorithm,
            tuple(node.usable_algorithms),
            node.workspace,
        )
        for node in reply.nodes
    )
    return Plan(reply.peak_memory, reply.work, nodes)
