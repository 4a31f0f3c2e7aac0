"""Runs cases on one device: each of opwire's algorithms against each way of the peers."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torchvision

from benchmarks.cases import Case
from benchmarks.report import Figure, Report, Row, Target
from benchmarks.settings import Settings
from benchmarks.timing import Clock, Effort, Step, Timing, interleave, repeating, wall_clock
from benchmarks.workloads.base import Call, Way, Workload, flatten
from opwire_kernels import naive
from opwire_kernels.algorithms import Options
from opwire_kernels.engine import Engine, Plan
from opwire_kernels.tensors import TensorSpec

# A peer that every case has: it moves as many bytes as the inputs and the results hold.
COPY = "device copy"


@dataclass(frozen=True)
class Arena:
    engine: Engine[Any]
    peer_device: str  # As torch spells it.
    our_clock: Clock = wall_clock
    peer_clock: Clock = wall_clock


@dataclass(frozen=True)
class Contest:
    arena: Arena
    settings: Settings
    effort: Effort
    report: Report
    algorithm_table: str
    good_default: Target

    def run(self, table: str, cases: Iterable[Case]) -> None:
        self.report.facts |= {"torch": torch.__version__, "torchvision": torchvision.__version__}
        for case in cases:
            if self.settings.wants(table, case.name):
                targets = [target for some in case.targets.values() for target in some]
                with self.report.attempting(table, case.name, targets):
                    self._run_case(table, case)
                self.arena.engine.device.release_idle_memory()
                torch.cuda.empty_cache()  # Does nothing where torch has not used a GPU.

    def _run_case(self, table: str, case: Case) -> None:
        workload = case.prepare(self.arena.peer_device)
        variants = _variants(self.arena.engine, workload.calls)
        self._check(workload, variants)
        ways = [way for way in workload.ways if way.peer in case.targets]
        if COPY in case.targets:
            ways.append(self._copying(workload.calls))
        turns = [repeating(*steps, clock=self.arena.our_clock) for steps in variants.values()]
        turns += [repeating(*way.steps, clock=self.arena.peer_clock) for way in ways]
        timings = interleave(turns, self.effort)
        ours = dict(zip(variants, timings, strict=False))
        for peer, theirs in _fastest_ways(ways, timings[len(ours) :]).items():
            ratio = theirs.median / timings[0].median
            cells = {"opwire": timings[0], "peer": peer, "its time": theirs, "ratio": Figure(ratio)}
            self.report.add(Row(table, case.name, cells, dict.fromkeys(case.targets[peer], ratio)))
        if len(ours) > 1:
            self.report.add(self._algorithm_row(case.name, ours))

    def _check(self, workload: Workload, variants: Mapping[str, Sequence[Step]]) -> None:
        """Also everyone's warm-up."""
        theirs = [(way.peer, way.results()) for way in workload.ways]
        for name, steps in variants.items():
            ours = list(map(self.arena.engine.device.to_host, flatten(step() for step in steps)))
            for peer, results in theirs:
                workload.check(ours, results, f"{name} and {peer}")

    def _copying(self, calls: Sequence[Call]) -> Way:
        half = sum(bytes_moved(self.arena.engine, call) for call in calls) // 2
        source = torch.randint(256, (half,), dtype=torch.uint8, device=self.arena.peer_device)
        return Way(COPY, [functools.partial(source.clone().copy_, source)])

    def _algorithm_row(self, name: str, timings: Mapping[str, Timing]) -> Row:
        (default, timing), *others = timings.items()
        lag = timing.median / min(each.median for each in timings.values())
        cells = {
            "default": f"{default} {timing}",
            "others": "; ".join(f"{other} {its_timing}" for other, its_timing in others),
            "default / best": Figure(lag),
            "flag": "SLOW DEFAULT" if self.good_default.margin(lag) < 1 else "",
        }
        return Row(self.algorithm_table, name, cells, {self.good_default: lag})


def _fastest_ways(ways: Sequence[Way], timings: Sequence[Timing]) -> dict[str, Timing]:
    by_peer: dict[str, list[Timing]] = {}
    for way, timing in zip(ways, timings, strict=True):
        by_peer.setdefault(way.peer, []).append(timing)
    return {peer: min(some, key=lambda timing: timing.median) for peer, some in by_peer.items()}


def bytes_moved(engine: Engine[Any], call: Call) -> int:
    plan = engine.plan_arrays(call.operator, call.arguments, Options())
    arrays, _ = plan.operator.split(call.arguments)
    inputs = [TensorSpec.of(array) for array in arrays if array is not None]
    return sum(tensor.nbytes for tensor in (*inputs, *plan.problem.outputs))


def _variants(engine: Engine[Any], calls: Sequence[Call]) -> dict[str, list[Step]]:
    """Steps on resident inputs, by the algorithms' names. The defaults come first."""
    inputs = []
    for call in calls:
        arrays, _ = engine.operators[call.operator].split(call.arguments)
        inputs.append([None if each is None else engine.device.from_host(each) for each in arrays])
    return {
        " + ".join(dict.fromkeys(plan.algorithm_name for plan in plans)): [
            functools.partial(engine.run, *planned) for planned in zip(plans, inputs, strict=True)
        ]
        for plans in _choices(engine, calls)
    }


def _choices(engine: Engine[Any], calls: Sequence[Call]) -> Iterator[list[Plan]]:
    """The default plans, and then those with one call pinned to another algorithm."""
    defaults = [engine.plan_arrays(call.operator, call.arguments, Options()) for call in calls]
    yield defaults
    for position, (call, default) in enumerate(zip(calls, defaults, strict=True)):
        for name in default.usable_algorithms:
            if name not in (default.algorithm_name, naive.NAME):
                pinned = engine.plan_arrays(call.operator, call.arguments, Options(algorithm=name))
                yield [*defaults[:position], pinned, *defaults[position + 1 :]]
