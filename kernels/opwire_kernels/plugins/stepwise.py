"""Runs our own array operators, which are written once for NumPy and CuPy, as plug-ins are.

Unlike plug-ins they are trusted. They get the device's tensors without a copy, write into their
results, and work on one piece at a time. So they can pause between pieces, and usually need no
other thread.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cpu.device import CpuRun
from opwire_kernels.devices.cuda.gpu import Gpu, GpuRun
from opwire_kernels.operators import Problem
from opwire_kernels.tensors import INT64, UINT8, Array, TensorSpec
from opwire_kernels.tolerance import EXACT, Tolerance

# A generator that works on one piece at a time, and yields the number of elements in each.
Steps: TypeAlias = Iterator[int]

# The elements in a piece. A CPU's is small enough for its temporaries to stay in the cache. A GPU's
# is large enough to take longer than Python needs to launch it.
_CPU_PIECE, _GPU_PIECE, _LEAST_PIECE = 1 << 18, 1 << 24, 1 << 10
_USUAL_COST = 16  # An operator whose elements cost more than this gets smaller pieces.
_REPORT = TensorSpec((2,), INT64)


class Loop(NamedTuple):
    """Items that may be done in any order, or at once. They all end before the next loop starts."""

    items: int
    elements: int
    task: Callable[[int], Steps]


@dataclass(frozen=True, eq=False)
class ArrayProblem(Problem):
    results: tuple[TensorSpec, ...]
    # Called with (xp, the most elements in a piece, *inputs, *results), followed by the report if
    # there is a `judge`. It is not called if the results are empty.
    loops: Callable[..., Iterable[Loop]]
    parameters: Mapping[str, Any]  # As checked, for the reference.
    elements: int  # The total of all pieces.
    cost: int = 2  # The work for one element.
    temporary_bytes: int = 0  # The most scratch memory that one element needs.
    allowed_error: Tolerance = EXACT
    # Reads the report, two int64 that the loops write, and raises if it tells of bad data.
    judge: Callable[[Array], None] | None = None
    least_piece: int = 0
    sorts: bool = False  # CuPy's sorting makes the host wait for the device.
    # The piece sizes that have run on a GPU. CuPy has compiled the kernels for those.
    compiled: set[int] = field(default_factory=set)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self.results

    @property
    def work(self) -> int:
        return self.elements * self.cost

    @property
    def tolerance(self) -> Tolerance:
        return self.allowed_error


def run(
    device: Any,
    run: Any,
    problem: Any,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    aside: Callable[[Callable[[Any], Any]], Any] | None,
) -> None:
    """`run` is the device's CpuRun or GpuRun. `aside` is as in `Engine.queue`."""
    if not outputs[0].size:
        return

    def step_aside(steps: Steps) -> int | None:
        return aside(lambda _: _step(steps)) if aside else _step(steps)

    if problem.judge:
        outputs = (*outputs, device.allocate(_REPORT))
    if device.kind == "cpu":
        _run_on_cpu(run, problem, [*inputs, *outputs], step_aside)
    else:
        _run_on_gpu(device, run, problem, inputs, outputs, step_aside)


def _run_on_cpu(
    cpu: CpuRun,
    problem: ArrayProblem,
    arrays: Sequence[Array | None],
    step_aside: Callable[[Steps], int | None],
) -> None:
    piece = _piece(problem, cpu.target)
    if piece > _CPU_PIECE:  # Such a large step would hold up the launcher, so use an errand.
        steps = _in_order(problem, piece, np, *arrays)
        while step_aside(steps) is not None:
            cpu.pause_if_due()
    else:
        for loop in problem.loops(np, piece, *arrays):
            task = functools.partial(_on_any_worker, loop)
            cpu.stepwise(task, loop.items, loop.elements * problem.cost)
    if problem.judge and (report := arrays[-1]) is not None:
        problem.judge(report)


def _run_on_gpu(
    device: Gpu,
    gpu: GpuRun,
    problem: ArrayProblem,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    step_aside: Callable[[Steps], int | None],
) -> None:
    piece = _piece(problem, gpu.target)
    steps = device.array_steps(functools.partial(_in_order, problem, piece), inputs, outputs)
    step = _step if piece in problem.compiled and not problem.sorts else step_aside
    while (elements := step(steps)) is not None:
        gpu.account_step(elements * problem.cost)
    problem.compiled.add(piece)
    if problem.judge:
        gpu.check_later(outputs[-1], problem.judge)


def _on_any_worker(loop: Loop, worker: int, item: int) -> Iterator[Any]:
    return loop.task(item)


def _in_order(problem: ArrayProblem, piece: int, xp: Any, *arrays: Any) -> Steps:
    for loop in problem.loops(xp, piece, *arrays):
        for item in range(loop.items):
            yield from loop.task(item)


def _step(steps: Steps) -> int | None:
    with np.errstate(all="ignore"):  # Overflow and NaN are legal data.
        return next(steps, None)


def _piece(problem: ArrayProblem, target: Target) -> int:
    usual = _GPU_PIECE if target.compute_capability else _CPU_PIECE
    piece = usual * _USUAL_COST // max(problem.cost, _USUAL_COST)
    if problem.temporary_bytes:
        piece = min(piece, target.workspace_budget // (target.threads * problem.temporary_bytes))
    return max(piece, _LEAST_PIECE, problem.least_piece)


def _workspace(problem: ArrayProblem, target: Target) -> tuple[TensorSpec, ...]:
    """Memory to reserve for the temporaries of the pieces that are under way at once."""
    elements = min(problem.elements, target.threads * _piece(problem, target))
    return (TensorSpec((elements * problem.temporary_bytes,), UINT8),)


# The engine calls this `run` with other arguments than usual.
ALGORITHM = Algorithm("stepwise", run, deterministic=True, workspace=_workspace)
