"""What `info()` and `plan()` return, and what the `report` callback receives."""

from collections.abc import Mapping, Sequence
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
            ("memory", f"{memory}; {self.stored_tensors} remote tensors"),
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


@dataclass(frozen=True)
class NodeReport:
    name: str
    operator: str
    algorithm: str
    outputs: tuple[TensorType, ...]
    seconds: float  # From its start to its end, with other calls' turns in between.
    device_seconds: float


@dataclass(frozen=True)
class Report:
    """Where a call's time went. `seconds` covers the whole call; the rest, its last attempt.

    Fields that only a server knows are empty or 0 if none answered, or if it is too old to report.
    """

    call_id: str
    seconds: float
    queue_seconds: float
    transfer_seconds: float
    device_seconds: float
    sent_bytes: int
    received_bytes: int
    nodes: tuple[NodeReport, ...]

    def __str__(self) -> str:
        parts = self.queue_seconds, self.transfer_seconds, self.device_seconds
        times = "queue {}, transfer {}, device {}".format(*map(_milliseconds, parts))
        summary = (
            f"{f'call {self.call_id}'.strip()}: {_milliseconds(self.seconds)} "
            f"({times if any(parts) else 'no times from a server'}), "
            f"sent {format_size(self.sent_bytes)}, received {format_size(self.received_bytes)}"
        )
        rows = [
            (
                node.name,
                node.operator,
                ", ".join(map(str, node.outputs)),
                node.algorithm,
                _milliseconds(node.device_seconds),
                _milliseconds(node.seconds),
            )
            for node in self.nodes
        ]
        heading = ("node", "operator", "outputs", "algorithm", "device", "start to end")
        return "\n".join([summary, *table([heading, *rows] if rows else [])])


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
            _read_types(node.outputs),
            node.algorithm,
            tuple(node.usable_algorithms),
            node.workspace,
        )
        for node in reply.nodes
    )
    return Plan(reply.peak_memory, reply.work, nodes)


def read_report(server: messages.CallReport, seconds: float, attempt_seconds: float) -> Report:
    """The part of the last attempt's time that the server did not see counts as transfer."""
    outside = max(attempt_seconds - server.seconds, 0.0) if server.seconds else 0.0
    nodes = tuple(
        NodeReport(
            node.name,
            node.operator,
            node.algorithm,
            _read_types(node.outputs),
            node.seconds,
            node.device_seconds,
        )
        for node in server.nodes
    )
    return Report(
        call_id=server.call_id,
        seconds=seconds,
        queue_seconds=server.queue_seconds,
        transfer_seconds=server.transfer_seconds + outside,
        device_seconds=server.device_seconds,
        sent_bytes=server.input_bytes,
        received_bytes=server.result_bytes,
        nodes=nodes,
    )


def _read_types(types: Sequence[messages.TensorType]) -> tuple[TensorType, ...]:
    return tuple(TensorType(tuple(each.shape), dtype_from_code(each.dtype)) for each in types)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.3f} ms"
