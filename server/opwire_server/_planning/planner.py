"""From a program to its steps, peak memory and work, using shapes and dtypes alone."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from cachetools import LRUCache

from opwire._wire import messages
from opwire._wire.parameters import brief
from opwire._wire.status import Reason
from opwire_kernels import engine
from opwire_kernels.errors import KernelError
from opwire_kernels.plugins.definition import Plugin
from opwire_kernels.tensors import TensorSpec
from opwire_server._config.limits import Limits
from opwire_server._errors import CallError, from_kernel, malformed
from opwire_server._planning import requests
from opwire_server._planning.programs import Node, Program, read_program
from opwire_server._scheduling.ledger import Memory
from opwire_server._stints import Stints

_CACHED_PROGRAM_BYTES = 1 << 20  # The plans of these programs take about 20 times as much.


@dataclass(frozen=True)
class Step:
    node: Node
    plan: engine.Plan
    last_uses: tuple[str, ...]  # Values that nothing needs after this step.


@dataclass(frozen=True)
class ProgramPlan:
    program: Program
    specs: Mapping[str, TensorSpec]  # Of every value.
    remote_inputs: frozenset[str]
    steps: tuple[Step, ...]
    # Returns the memory that the device really uses for a tensor of so many bytes.
    footprint: Callable[[int], int]

    @cached_property
    def uploads(self) -> list[str]:
        return [name for name in self.program.inputs if name not in self.remote_inputs]

    @cached_property
    def downloads(self) -> list[str]:
        return [name for name, keep in self.program.results if not keep]

    @cached_property
    def remote_results(self) -> list[str]:
        return [name for name, keep in self.program.results if keep]

    @cached_property
    def upload_bytes(self) -> int:
        return sum(self.specs[name].nbytes for name in self.uploads)

    @cached_property
    def download_bytes(self) -> int:
        return sum(self.specs[name].nbytes for name in self.downloads)

    @cached_property
    def work(self) -> int:
        return sum(step.plan.work for step in self.steps)

    @cached_property
    def peak(self) -> Memory:
        """The most memory that the call needs at once. Remote inputs are counted elsewhere."""
        peak = live = self.size_of(self.uploads)
        for step in self.steps:
            live += self.size_of(step.node.outputs)
            scratch = sum(self.footprint(spec.nbytes) for spec in step.plan.scratch)
            now = live + Memory(step.plan.workspace, scratch)
            peak = Memory(max(peak.nbytes, now.nbytes), max(peak.footprint, now.footprint))
            live += -self.size_of(set(step.last_uses) - self.remote_inputs)
        return peak

    def size_of(self, names: Iterable[str]) -> Memory:
        sizes = [self.specs[name].nbytes for name in names]
        return Memory(sum(sizes), sum(map(self.footprint, sizes)))

    @cached_property
    def subject(self) -> str:
        """The program's name in error messages."""
        if len(self.steps) == 1:
            return self.steps[0].node.subject
        return f"the graph of {len(self.steps)} nodes" if self.steps else "the transfer"

    @cached_property
    def label(self) -> str:
        nodes = self.program.nodes
        return label(len(nodes), nodes[0].operator.name if nodes else "")

    @cached_property
    def upload_sizes(self) -> list[int]:
        return [self.specs[name].nbytes for name in self.uploads]

    @cached_property
    def response(self) -> bytes | None:
        """The serialized ExecuteResponse without data, or None if it differs from run to run."""
        if self.remote_results or any(step.plan.problem.bounded_outputs for step in self.steps):
            return None
        types = [requests.write_type(self.specs[name]) for name in self.downloads]
        outputs = [messages.Output(type=kind) for kind in types]
        return bytes(messages.ExecuteResponse(outputs=outputs).SerializeToString())


def label(nodes: int, first_operator: str) -> str:
    """A program's name in logs and metrics. It comes from a fixed set."""
    return first_operator if nodes == 1 else "graph" if nodes else "transfer"


async def describe(plan: ProgramPlan) -> messages.PlanResponse:
    response = messages.PlanResponse(peak_memory=plan.peak.nbytes, work=plan.work)
    response.result_bytes = min(plan.download_bytes, 2**63 - 1)
    stints = Stints()
    for step in plan.steps:
        response.nodes.add(
            name=step.node.name,
            operator=step.node.operator.name,
            outputs=[requests.write_type(spec) for spec in step.plan.problem.outputs],
            algorithm=step.plan.algorithm_name,
            usable_algorithms=step.plan.usable_algorithms,
            workspace=step.plan.workspace,
        )
        await stints.pause_if_due()
    return response


class Planner:
    def __init__(self, operators: engine.Engine[Any], limits: Limits) -> None:
        self._engine = operators
        self._limits = limits
        self._cache: LRUCache[object, tuple[ProgramPlan, int]] = LRUCache(
            _CACHED_PROGRAM_BYTES, getsizeof=lambda entry: entry[1]
        )
        self._plugin_threads = ThreadPoolExecutor(4, "opwire-planner")

    def remembered(self, program: bytes, remote_inputs: frozenset[str]) -> ProgramPlan | None:
        """Returns the cached plan, if any. `program` must be serialized as `plan` does it."""
        try:
            return self._cache[program, remote_inputs][0]
        except KeyError:
            return None

    async def plan(self, message: messages.Program, remote_inputs: frozenset[str]) -> ProgramPlan:
        serialized = message.SerializeToString(deterministic=True)
        if plan := self.remembered(serialized, remote_inputs):
            return plan
        plan = await self._plan(message, remote_inputs)
        self._cache[serialized, remote_inputs] = plan, len(serialized)
        return plan

    async def count_outputs(self, message: messages.Program) -> int:
        """Returns how many outputs a plug-in gives, for a program of that one node."""
        pause_if_due = Stints().pause_if_due
        program = await read_program(message, self._engine.operators, self._limits, pause_if_due)
        plan = await self._plan_node(program.nodes[0], program.inputs, set())
        return len(plan.problem.outputs)

    def close(self) -> None:
        self._plugin_threads.shutdown(wait=False, cancel_futures=True)

    async def _plan(self, message: messages.Program, remote_inputs: frozenset[str]) -> ProgramPlan:
        pause_if_due = Stints().pause_if_due
        program = await read_program(message, self._engine.operators, self._limits, pause_if_due)
        if strays := remote_inputs - program.inputs.keys():
            raise malformed(f"there is a handle for {brief(min(strays))}, which is no input")
        last_uses, read = _liveness(program)
        specs = dict(program.inputs)
        steps = []
        bounded: dict[str, Node] = {}  # Values whose length is not known yet, and their sources.
        for node, released in zip(program.nodes, last_uses, strict=True):
            _check_lengths_known(node, bounded)
            node_plan = await self._plan_node(node, specs, read)
            _check_output_count(node, len(node_plan.problem.outputs))
            bounded |= {node.outputs[n]: node for n in node_plan.problem.bounded_outputs}
            specs.update(zip(node.outputs, node_plan.problem.outputs, strict=True))
            if released is not None:
                steps.append(Step(node, node_plan, released))
            await pause_if_due()
        plan = ProgramPlan(
            program, specs, remote_inputs, tuple(steps), self._engine.device.footprint
        )
        if plan.work > self._limits.work and plan.peak.nbytes <= self._limits.memory_bytes:
            raise CallError(
                Reason.WORK_LIMIT,
                f"{plan.subject} needs {plan.work:.2e} units of work (multiply-adds); the limit "
                f"for one call is {self._limits.work:.2e} (--work-limit). Split the call",
            )
        return plan

    async def _plan_node(
        self, node: Node, specs: Mapping[str, TensorSpec], read: set[str]
    ) -> engine.Plan:
        inputs = [None if name is None else specs[name] for name in node.inputs]
        outputs = zip(node.operator.outputs, node.outputs, strict=False)  # A plug-in names none.
        unused = frozenset(output for output, value in outputs if value not in read)
        options = dataclasses.replace(node.options, unused_outputs=unused)
        ask = partial(self._engine.plan, node.operator.name, inputs, node.parameters, options)
        try:
            if isinstance(node.operator, Plugin):  # Its `shapes` might block the event loop.
                plan = await asyncio.wrap_future(self._plugin_threads.submit(ask))
            else:
                plan = ask()
        except KernelError as error:
            raise from_kernel(error, node.subject) from None
        for spec in plan.problem.outputs:
            requests.check_extent(spec, f"{node.subject}: the result")
        return plan


def _check_lengths_known(node: Node, bounded: Mapping[str, Node]) -> None:
    for argument, value in zip(node.operator.inputs, node.inputs, strict=True):
        if value is not None and value in bounded:
            raise CallError(
                Reason.BAD_ARGUMENT,
                f"{node.subject}: {argument} comes from {bounded[value].subject}, and its length "
                "depends on the data. Return it or keep it, and use it in the next call",
            )


def _check_output_count(node: Node, count: int) -> None:
    if len(node.outputs) != count:
        raise CallError(
            Reason.BAD_ARGUMENT,
            f"{node.subject}: outputs is {len(node.outputs)}, but the operator gives {count}; "
            f"pass outputs={count}",
        )


def _liveness(program: Program) -> tuple[Sequence[tuple[str, ...] | None], set[str]]:
    """Returns the values last used by each node (None if it need not run), and all values read."""
    read = {name for name, _ in program.results}
    last_uses: list[tuple[str, ...] | None] = []
    for node in reversed(program.nodes):
        if read.isdisjoint(node.outputs):
            last_uses.append(None)
            continue
        inputs = {name for name in node.inputs if name is not None}
        last_uses.append(tuple((inputs | set(node.outputs)) - read))
        read |= inputs
    return last_uses[::-1], read
