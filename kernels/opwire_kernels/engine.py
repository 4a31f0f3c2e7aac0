"""Plans and runs single operators on one device."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, cast

from opwire_kernels import families, naive
from opwire_kernels.algorithms import DEFAULT_WORKSPACE_BUDGET, Algorithm, Options, Target
from opwire_kernels.checks import either
from opwire_kernels.devices.base import Check, Device, Tensor
from opwire_kernels.devices.turns import Pace
from opwire_kernels.errors import NoAlgorithmError, RejectedError
from opwire_kernels.operators import Operator, Problem
from opwire_kernels.plugins import running, stepwise
from opwire_kernels.plugins.definition import Plugin, PluginProblem
from opwire_kernels.pooled import FileLimits, PooledOperator, PooledRun, Spread, one_by_one
from opwire_kernels.tensors import Array, TensorSpec

# Runs a function on another thread while other calls have the device, and returns its result. The
# function is given another, which raises once the call is not wanted any more.
Aside: TypeAlias = Callable[[Callable[[Callable[[], None]], Any]], Any]


@dataclass(frozen=True)
class Plan:
    operator: Operator
    problem: Problem
    target: Target
    algorithm: Algorithm | None  # None is the reference.
    usable_algorithms: tuple[str, ...]
    scratch: tuple[TensorSpec, ...]
    workspace: int
    empty: bool
    work: int
    pace: Pace = dataclasses.field(compare=False)

    @property
    def algorithm_name(self) -> str:
        return self.algorithm.name if self.algorithm else naive.NAME


@dataclass(frozen=True)
class _Candidate:
    algorithm: Algorithm | None
    objection: str | None
    scratch: tuple[TensorSpec, ...] = ()
    workspace: int = 0
    target: Target | None = None


class Engine(Generic[Tensor]):
    def __init__(
        self,
        device: Device[Tensor],
        workspace_budget: int = DEFAULT_WORKSPACE_BUDGET,
        plugins: Iterable[Plugin] = (),
        file_limits: FileLimits | None = None,
    ) -> None:
        self.device = device
        self.operators = dict(families.operators())
        self.algorithms = dict(families.algorithms(device.kind))
        for plugin in plugins:
            self.operators[plugin.name] = plugin
            self.algorithms[plugin.name] = (running.algorithm(plugin),)
        # (operator, algorithm) -> how it failed its check at start-up
        self.withdrawn: dict[tuple[str, str], str] = {}
        self._workspace_budget = workspace_budget
        self._file_limits = file_limits or FileLimits()

    def plan(
        self,
        name: str,
        inputs: Sequence[TensorSpec | None],
        parameters: Mapping[str, Any],
        options: Options,
    ) -> Plan:
        """Checks a call and picks its algorithm, from shapes and dtypes alone."""
        operator = self.operators[name]
        problem = operator.problem(inputs, parameters)
        target = self._target(options)
        built_in = not isinstance(operator, Plugin)
        # Array operators take any empty axis, and their results need not be zeros then.
        takes_batches = built_in and not isinstance(problem, stepwise.ArrayProblem)
        takes_batches &= not isinstance(operator, PooledOperator)  # An empty file is an error.
        empty = takes_batches and any(tensor is not None and tensor.size == 0 for tensor in inputs)
        candidates = {
            algorithm.name: self._consider(name, algorithm, problem, target, options, empty=empty)
            for algorithm in self.algorithms[name]
        }
        if built_in:
            candidates[naive.NAME] = _consider_reference(problem, inputs, options)
        chosen = _choose(candidates, options.algorithm)
        usable = tuple(name for name, found in candidates.items() if found.objection is None)
        tensors = filter(None, (*inputs, *problem.outputs))
        # An empty batch leaves only zeros to write, but a filter's gradient may be many of them.
        work = sum(tensor.size for tensor in problem.outputs) if empty else problem.work
        return Plan(
            operator,
            problem,
            chosen.target or target,
            chosen.algorithm,
            usable,
            chosen.scratch,
            chosen.workspace,
            empty,
            work,
            Pace(work, sum(tensor.nbytes for tensor in tensors)),
        )

    def queue(
        self,
        plan: Plan,
        inputs: Sequence[Tensor | None],
        checkpoint: Callable[[], None],
        checks: list[Check],
        aside: Aside | None = None,
        spread: Spread = one_by_one,
        places: Sequence[Tensor | None] = (),
    ) -> tuple[Tensor, ...]:
        """Does not wait for the device. The caller may still release any tensor at once.

        `checkpoint` is called between slices of a long operator. It may block while others use the
        device, or raise to abandon the call. The results are valid only after the caller has run
        the checks that this appends to `checks`. References and plug-ins cannot pause, so they go
        to `aside`. Nor can codecs, so image files go to `spread`. Any other algorithm writes each
        output to its entry in `places`, if it has one.
        """
        device = self.device
        if isinstance(plan.problem, PluginProblem):
            body = functools.partial(running.run, device, plan.problem, inputs)
            with device.running(plan.target, checkpoint, plan.pace):  # It notes the expected time.
                return aside(body) if aside else body(None)
        if plan.algorithm is None and not plan.empty:
            reference = functools.partial(naive.run, device, plan.operator, plan.problem, inputs)
            return aside(reference) if aside else reference(None)
        if plan.algorithm and isinstance(plan.operator, PooledOperator):
            pooled = PooledRun(device, plan.target, checkpoint, spread, self._file_limits)
            return cast(tuple[Tensor, ...], plan.algorithm.run(pooled, plan.problem, *inputs))
        outputs = tuple(
            device.allocate(spec) if place is None else place
            for spec, place in itertools.zip_longest(plan.problem.outputs, places)
        )
        with device.running(plan.target, checkpoint, plan.pace) as run:
            if plan.empty or plan.algorithm is None:
                for output in outputs:
                    run.zero(output)
            elif plan.algorithm is stepwise.ALGORITHM:  # It allocates its workspace by itself.
                run.prepare(outputs)
                stepwise.run(device, run, plan.problem, inputs, outputs, aside)
            else:
                scratch = tuple(map(device.allocate, plan.scratch))
                if not plan.algorithm.writes_in_order(plan.problem):
                    run.prepare((*outputs, *scratch))
                plan.algorithm.run(run, plan.problem, *inputs, *outputs, *scratch)
        checks += run.checks
        return outputs

    def run(
        self,
        plan: Plan,
        inputs: Sequence[Tensor | None],
        checkpoint: Callable[[], None] = lambda: None,
    ) -> tuple[Tensor, ...]:
        """Queues an operator, waits for it, and makes its checks."""
        checks: list[Check] = []
        outputs = self.queue(plan, inputs, checkpoint, checks)
        self.device.synchronize()
        for check in checks:
            check()
        return outputs

    def plan_arrays(self, name: str, arguments: Mapping[str, Any], options: Options) -> Plan:
        arrays, parameters = self.operators[name].split(arguments)
        specs = [None if array is None else TensorSpec.of(array) for array in arrays]
        return self.plan(name, specs, parameters, options)

    def run_arrays(self, plan: Plan, arguments: Mapping[str, Any]) -> tuple[Array, ...]:
        arrays, _ = plan.operator.split(arguments)
        inputs = [None if array is None else self.device.from_host(array) for array in arrays]
        return tuple(map(self.device.to_host, self.run(plan, inputs)))

    def _target(self, options: Options) -> Target:
        budget = self._workspace_budget
        if options.workspace_limit is not None:
            budget = min(budget, options.workspace_limit)
        device = self.device
        return Target(
            budget, options.tf32, device.threads, device.compute_capability, options.unused_outputs
        )

    def _consider(
        self,
        operator: str,
        algorithm: Algorithm,
        problem: Problem,
        target: Target,
        options: Options,
        *,
        empty: bool,
    ) -> _Candidate:
        if (operator, algorithm.name) in self.withdrawn:
            return _Candidate(algorithm, "was withdrawn, having failed its check at start-up")
        if empty:
            return _Candidate(algorithm, None)
        if objection := algorithm.objection(problem, target):
            return _Candidate(algorithm, objection)
        if options.deterministic and not algorithm.deterministic:
            return _Candidate(algorithm, "is not deterministic")
        # An algorithm may overshoot its budget. If that breaks the limit, try a smaller budget.
        for budget in (target.workspace_budget, target.workspace_budget // 4, 0):
            aimed = dataclasses.replace(target, workspace_budget=budget)
            scratch = algorithm.workspace(problem, aimed)
            workspace = sum(tensor.nbytes for tensor in scratch)
            if not (objection := _over_limit(workspace, options)):
                break
        return _Candidate(algorithm, objection, scratch, workspace, aimed)


def _consider_reference(
    problem: Problem, inputs: Sequence[TensorSpec | None], options: Options
) -> _Candidate:
    workspace = naive.footprint(problem, inputs)
    objection = naive.objection(problem, inputs) or _over_limit(workspace, options)
    return _Candidate(None, objection, (), workspace)


def _over_limit(workspace: int, options: Options) -> str | None:
    limit = options.workspace_limit
    if limit is not None and workspace > limit:
        return f"needs {workspace} bytes of workspace, and workspace_limit is {limit}"
    return None


def _choose(candidates: Mapping[str, _Candidate], pinned: str | None) -> _Candidate:
    if pinned is not None and pinned not in candidates:
        raise RejectedError(
            f"algorithm is {pinned!r}; on this device it must be {either(map(repr, candidates))}"
        )
    names = [pinned] if pinned is not None else [name for name in candidates if name != naive.NAME]
    for name in names:
        if candidates[name].objection is None:
            return candidates[name]
    reasons = "; ".join(f"{name!r} {candidates[name].objection}" for name in names)
    raise NoAlgorithmError(f"no algorithm can serve this call: {reasons}")
