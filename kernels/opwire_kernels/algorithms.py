"""One way to run an operator on one kind of device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opwire_kernels.tensors import TensorSpec

DEFAULT_WORKSPACE_BUDGET = 256 << 20


@dataclass(frozen=True)
class Options:
    """What a caller may ask of the choice of algorithm."""

    algorithm: str | None = None
    workspace_limit: int | None = None
    deterministic: bool = False
    tf32: bool = False
    unused_outputs: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Target:
    """What an algorithm may know, beside the problem, when it plans and when it runs."""

    # The workspace, in bytes, that an algorithm should aim for. It may report more if it cannot
    # work in less; the caller's `workspace_limit`, if set, then rules it out.
    workspace_budget: int = DEFAULT_WORKSPACE_BUDGET
    tf32: bool = False
    threads: int = 1
    compute_capability: int = 0  # 75 for sm_75; 0 on a CPU
    # Names of results that nobody will read. An algorithm may leave them as garbage.
    unused_outputs: frozenset[str] = frozenset()


def _no_objection(problem: Any, target: Target) -> None:
    return None


def _no_workspace(problem: Any, target: Target) -> tuple[TensorSpec, ...]:
    return ()


def _no_trial(device: Any) -> None:
    return None


def _never(problem: Any) -> bool:
    return False


def always(problem: Any) -> bool:
    return True


@dataclass(frozen=True)
class Algorithm:
    name: str
    # (CpuRun or GpuRun, problem, *inputs, *outputs, *workspace). It writes every output element.
    # Tensors are dense and 16-byte aligned; outputs and workspace hold garbage. The batch is never
    # empty.
    run: Callable[..., object]
    # Whether the same call on the same server always gives the same bits.
    deterministic: bool
    # Why it cannot serve a problem, such as "needs a 1x1 filter", or None if it can.
    objection: Callable[[Any, Target], str | None] = _no_objection
    # The scratch tensors that `run` is handed. It allocates nothing else that grows with the call.
    workspace: Callable[[Any, Target], tuple[TensorSpec, ...]] = _no_workspace
    # A check at start-up of what probes cannot show. Given the device, it says what is wrong.
    trial: Callable[[Any], str | None] = _no_trial
    # Whether each short step writes only a few stretches of memory, for this problem. It is
    # then spared `Run.prepare`, which can slow a simple kernel by a third.
    writes_in_order: Callable[[Any], bool] = _never
