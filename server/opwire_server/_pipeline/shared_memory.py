"""The carrier whose tensors lie in a region.

The client can rewrite the region at any moment. So a tensor is copied out of it, or into it, unless
every operator that touches the tensor is safe whatever its values are and however they change.
"""

from collections.abc import Sequence

from opwire._wire import framing, messages
from opwire._wire.sizes import format_size
from opwire._wire.status import Reason
from opwire_kernels.tensors import Array, round_up
from opwire_server._errors import CallError, malformed
from opwire_server._pipeline.carriers import OneMessage
from opwire_server._pipeline.execution import Execution
from opwire_server._pipeline.regions import Regions
from opwire_server._planning.planner import ProgramPlan

# These operators validate no data, and no value decides an address, a length or a loop's end. They
# are also so quick that copies would take most of their time.
_SAFE_IN_PLACE = {"pad", "pad_backward", "resize", "resize_backward", "cast", "relayout"}
# The launcher copies this much in less time than it takes to wake a copier.
_SMALL_BYTES = 256 << 10


class SharedMemory(OneMessage):
    """The request and the reply say only where in the region the tensors are."""

    whole_results = False

    def __init__(
        self,
        regions: Regions,
        placement: messages.Placement,
        data: Sequence[memoryview],
        *,
        on_cpu: bool,
    ) -> None:
        if data:
            raise malformed("the request has both data and a placement; it must have only one")
        self._regions = regions
        self._placement = placement
        self._on_cpu = on_cpu
        self._inputs: dict[str, Array] = {}  # The region's bytes, by the value's name.
        self._results: dict[str, Array] = {}
        self._result_offsets: dict[str, int] = {}

    def accept(self, execution: Execution) -> int:
        region = self._regions.start_use(execution.call.caller, self._placement.region)
        execution.on_release(region.end_use)
        assert region.memory is not None
        self._find_inputs(execution.plan, region.memory)
        self._place_results(execution, region.memory)
        return 0  # The region is counted already.

    async def receive(self, execution: Execution) -> None:
        plan = execution.plan
        for name in _usable_in_place(plan) if self._on_cpu else ():
            spec = plan.specs[name]
            place = self._inputs.pop(name) if name in self._inputs else self._results[name]
            execution.use_in_place(name, place.view(spec.dtype).reshape(spec.shape))
        if sum(map(len, self._inputs.values())) <= _SMALL_BYTES:
            self.data = [place.data for place in self._inputs.values()]
            return
        chunks = (
            place[start : start + framing.MAX_MESSAGE_BYTES].data
            for place in self._inputs.values()
            for start in range(0, place.size, framing.MAX_MESSAGE_BYTES)
        )

        async def next_chunk() -> memoryview | None:
            return next(chunks, None)

        with execution.call.transferring():
            await execution.receive(next_chunk)

    async def send(self, execution: Execution, results: list[memoryview]) -> None:
        with execution.call.transferring():
            await execution.download_into(self._results)
        response = execution.describe_results()
        response.result_offsets.extend(self._result_offsets[n] for n in execution.plan.downloads)
        self.reply = response, []

    def _find_inputs(self, plan: ProgramPlan, memory: Array) -> None:
        offsets, end = self._placement.input_offsets, self._placement.result_offset
        if not 0 <= end <= memory.size or end % framing.REGION_ALIGNMENT:
            raise malformed(
                f"result_offset is {end}; it must be a multiple of {framing.REGION_ALIGNMENT} "
                f"within the region's {memory.size} bytes"
            )
        if len(offsets) != len(plan.uploads):
            raise malformed(
                f"input_offsets has {len(offsets)} entries; it must have {len(plan.uploads)}, "
                "one for each input without a handle"
            )
        for name, start in zip(plan.uploads, offsets, strict=True):
            size = plan.specs[name].nbytes
            if not 0 <= start <= end - size or start % framing.REGION_ALIGNMENT:
                raise malformed(
                    f"{plan.program.input_subjects[name]} has {size} bytes at offset {start}; it "
                    f"must start at a multiple of {framing.REGION_ALIGNMENT}, and lie between 0 "
                    f"and result_offset, which is {end}"
                )
            self._inputs[name] = memory[start : start + size]

    def _place_results(self, execution: Execution, memory: Array) -> None:
        plan, start = execution.plan, self._placement.result_offset
        for name in dict.fromkeys(plan.downloads):
            size = plan.specs[name].nbytes
            if start + size > memory.size:
                execution.check_memory()  # If that fails too, a stream would not help.
                room = memory.size - self._placement.result_offset
                raise CallError(
                    Reason.RESULT_NEEDS_STREAM,
                    f"{plan.subject} returns {format_size(plan.download_bytes)}, and the region "
                    f"has {format_size(room)} left; use a larger one, or ExecuteStream",
                )
            self._result_offsets[name] = start
            self._results[name] = memory[start : start + size]
            start = round_up(start + size, framing.REGION_ALIGNMENT)


def _usable_in_place(plan: ProgramPlan) -> set[str]:
    """The inputs and results that a CPU may read and write where they lie in the region."""
    names = {*plan.uploads, *plan.downloads}
    # An input that is also a result must be copied, since no operator writes it.
    names -= plan.program.inputs.keys() & plan.downloads
    names -= set(plan.remote_results)  # These outlive the call.
    for step in plan.steps:
        if step.node.operator.name not in _SAFE_IN_PLACE:
            names.difference_update(step.node.inputs, step.node.outputs)
    return names
