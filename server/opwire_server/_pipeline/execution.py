"""One program's way from its plan to its results: admit, receive, execute, send."""

import asyncio
import logging
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from opwire._wire import framing, messages
from opwire._wire.status import Reason
from opwire_kernels.devices.base import Check
from opwire_kernels.engine import Engine
from opwire_kernels.errors import KernelError, PluginError, RejectedError
from opwire_kernels.tensors import Array, TensorSpec
from opwire_server._errors import CallError, from_kernel, malformed
from opwire_server._pipeline.calls import Call
from opwire_server._pipeline.store import Lease, RemoteTensor, Store
from opwire_server._planning import requests
from opwire_server._planning.planner import ProgramPlan, Step
from opwire_server._scheduling.admission import Admission, Claim
from opwire_server._scheduling.copiers import Copiers
from opwire_server._scheduling.jobs import Checkpoint, Job
from opwire_server._scheduling.launcher import Launcher
from opwire_server._scheduling.ledger import Ledger

_Result = TypeVar("_Result")

# A smaller copy takes microseconds, so it is timed as part of a node, which saves a mark.
_TIMED_COPY_BYTES = 64 << 10

_log = logging.getLogger("opwire.server")


@dataclass(frozen=True)
class Machinery:
    engine: Engine[Any]
    ledger: Ledger
    admission: Admission
    store: Store
    launcher: Launcher
    copiers: Copiers


class Execution:
    """A context manager. Leaving it frees everything but the results of `keep_results`."""

    def __init__(
        self, machinery: Machinery, call: Call, request: messages.ExecuteRequest, plan: ProgramPlan
    ) -> None:
        self.plan = call.plan = plan
        self._machinery = machinery
        self._device = machinery.engine.device
        self.call = call
        self._request = request
        self._values: dict[str, Any] = {}
        self._held: dict[str, RemoteTensor] = {}
        self._in_place: dict[str, Array] = {}
        self._on_release: Callable[[], None] | None = None
        self._lease: Lease | None = None
        self._handles: list[str] = []
        self._claim: Claim | None = None
        self._last_copy: Future[Any] | None = None
        self._upload: Callable[[int, memoryview], None] | None = None
        self._download: Iterator[memoryview] = iter(())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._last_copy is None or self._last_copy.done():
            self._release()
        else:  # The call was cancelled, but its memory is in use until this copy ends.
            asyncio.wrap_future(self._last_copy).add_done_callback(self._release_after)

    def _release_after(self, copy: asyncio.Future[Any]) -> None:
        copy.exception()  # Marks a failure as seen, or asyncio would log it.
        self._release()

    def _release(self) -> None:
        self._values.clear()
        self._last_copy, self._upload, self._download = None, None, iter(())
        if self._claim is not None:
            self._machinery.admission.release(self._claim)
        for remote in self._held.values():
            self._machinery.store.let_go(remote)
        self._in_place.clear()
        if self._on_release is not None:
            self._on_release()

    def on_release(self, callback: Callable[[], None]) -> None:
        """For a carrier: `callback` runs once no thread touches the call's tensors any more."""
        self._on_release = callback

    def use_in_place(self, name: str, tensor: Array) -> None:
        """On a CPU, uses this array itself as the named input or result, with no copy."""
        self._in_place[name] = tensor
        if name in self.plan.program.inputs:
            self._values[name] = tensor
            self.call.received_bytes += tensor.nbytes

    def check_data(self, data: Sequence[memoryview]) -> None:
        if list(map(len, data)) == self.plan.upload_sizes:
            return
        subjects, specs = self.plan.program.input_subjects, self.plan.specs
        requests.check_data([(subjects[name], specs[name]) for name in self.plan.uploads], data)

    def check_memory(self) -> None:
        """Raises if the program would not fit even with the device to itself."""
        plan = self.plan
        if refusal := self._machinery.ledger.refusal(self.call.caller, plan.peak, plan.subject):
            raise refusal

    def ask_for_admission(self, host_memory: int) -> bool:
        """Asks for all that the program needs. Returns False if it must `wait_for_admission`."""
        plan, account = self.plan, self.call.caller
        if plan.remote_inputs:
            self._hold_remote_inputs()
        if plan.remote_results:
            self._name_handles()
        host_memory = max(0, host_memory - self.call.host.prepaid)
        self._claim = self.call.claim = Claim(account, plan.peak, host_memory, plan.subject)
        self._machinery.admission.request(self._claim)
        if self._claim.granted:
            self.call.host.hold(0)
        return self._claim.granted

    async def wait_for_admission(self) -> None:
        assert self._claim is not None
        try:
            await self._machinery.admission.wait(self._claim)
            self.call.host.hold(0)
        finally:
            self.call.queue_seconds += time.monotonic() - self._claim.since

    async def receive(self, next_chunk: Callable[[], Awaitable[memoryview | None]]) -> None:
        """Copies chunks straight into device memory, until every input is whole."""
        for name in self._inputs_to_copy():
            spec, subject = self.plan.specs[name], self.plan.program.input_subjects[name]
            await self._copy(self._start_upload, name)
            filled = 0
            while filled < spec.nbytes:
                chunk = await next_chunk()
                if chunk is None or filled + len(chunk) > spec.nbytes:
                    raise malformed(
                        f"{subject} came with {filled + len(chunk or b'')} bytes; "
                        f"{spec.dtype} of shape {spec.shape} needs {spec.nbytes}"
                    )
                await self._copy(self._upload_chunk, filled, chunk)
                filled += len(chunk)
                self.call.received_bytes += len(chunk)
        self._upload = None

    async def run(
        self, data: Sequence[memoryview] = (), *, whole_results: bool = False
    ) -> list[memoryview]:
        """Runs the program as one job, which also uploads `data`, to save two thread switches.

        With `whole_results` it returns the results. Otherwise they come from `result_chunks`.
        """
        checks: list[tuple[Step, list[Check]]] = []
        reads: list[Callable[[], memoryview]] = []
        results: list[memoryview] = []
        launcher, data_bytes = self._machinery.launcher, sum(map(len, data))
        # A CPU gives views. A GPU copies, which for large results would hold up the launcher.
        read_at_once = whole_results and (
            self._device.kind == "cpu" or self.plan.download_bytes <= framing.MAX_INLINE_BYTES
        )

        def work(checkpoint: Checkpoint) -> None:
            self._write_inputs(data, checkpoint)
            for position, step in enumerate(self.plan.steps):
                launcher.begin_node(position, may_pause=position > 0)
                checks.append((step, self._queue_step(step, checkpoint)))
            if read_at_once and self.plan.download_bytes >= _TIMED_COPY_BYTES:
                launcher.begin_node(None)
            tensors = [self._values[name] for name in self._results_to_copy()]
            if read_at_once:
                reads.extend(map(self._device.read_later, tensors))
            else:
                self._download = self._device.download(tensors, framing.CHUNK_BYTES)

        def collect() -> None:
            for step, its_checks in checks:
                self._check_step(step, its_checks)
            results.extend(read() for read in reads)

        call, start = self.call, time.monotonic()
        call.received_bytes += data_bytes
        job = Job(call.caller, work, collect, call.deadline, call.add_device_time)
        if self.plan.steps and data_bytes < _TIMED_COPY_BYTES:
            job.node = 0
        try:
            await launcher.run(job)
        finally:
            reads.clear()  # On a CPU, these functions hold the tensors.
            working_seconds = job.device_seconds + job.uncharged_seconds
            call.queue_seconds += max(time.monotonic() - start - working_seconds, 0.0)
        if whole_results and not read_at_once:
            for name in self.plan.downloads:
                whole = np.empty(self._spec(name).nbytes, np.uint8)
                results.append(await self._download_whole(whole))
        call.sent_bytes += sum(map(len, results))
        return results

    def describe_results(self) -> messages.ExecuteResponse:
        if self.plan.response is not None:
            return messages.ExecuteResponse.FromString(self.plan.response)
        response, handles = messages.ExecuteResponse(), iter(self._handles)
        for name, keep in self.plan.program.results:
            kind = requests.write_type(self._spec(name))
            response.outputs.add(type=kind, handle=next(handles) if keep else None)
        return response

    async def result_chunks(self) -> AsyncIterator[memoryview]:
        assert self._claim is not None
        # Shrink the reservation, so that a slow reader holds only what is still in memory.
        live = self._values.keys() - self._held.keys()
        self._machinery.admission.shrink(self._claim, self.plan.size_of(live))
        unsent = sum(self._spec(name).nbytes for name in self.plan.downloads)
        while unsent:
            # A CPU gives only a view, which is not worth a thread.
            on_cpu = self._device.kind == "cpu"
            chunk = self._next_chunk() if on_cpu else await self._copy(self._next_chunk)
            yield chunk
            unsent -= len(chunk)
            self.call.sent_bytes += len(chunk)

    async def download_into(self, places: Mapping[str, Array]) -> None:
        """Copies each result into the bytes that are set aside for it, unless it was made there."""
        for name in self._results_to_copy():
            await self._download_whole(places[name][: self._spec(name).nbytes])
        self.call.sent_bytes += sum(self._spec(name).nbytes for name in self.plan.downloads)

    def keep_results(self) -> None:
        """Makes the results to keep remote. It comes last, so that a failed call keeps nothing."""
        if self._lease is None:
            return
        tensors = {
            name: self._held.get(name)
            or RemoteTensor(self._values[name], self._spec(name), self.call.caller)
            for name in self.plan.remote_results
        }
        by_handle = dict(
            zip(self._handles, map(tensors.__getitem__, self.plan.remote_results), strict=True)
        )
        self._machinery.store.keep(self._lease, self._request.request_id, by_handle)

    def _spec(self, name: str) -> TensorSpec:
        """A result's real type. It may be shorter than planned, if the data decides its length."""
        return TensorSpec.of(self._values[name])

    def _inputs_to_copy(self) -> list[str]:
        if not self._in_place:
            return self.plan.uploads
        return [name for name in self.plan.uploads if name not in self._in_place]

    def _results_to_copy(self) -> list[str]:
        """The results that are not in place. A reference ignores the place that it is offered."""
        values, in_place = self._values, self._in_place
        if not in_place:
            return self.plan.downloads
        return [name for name in self.plan.downloads if values[name] is not in_place.get(name)]

    def _hold_remote_inputs(self) -> None:
        for name, handle in self._request.handles.items():
            spec, subject = self.plan.specs[name], self.plan.program.input_subjects[name]
            self._held[name] = remote = self._machinery.store.hold(
                self.call.caller, handle, subject
            )
            if remote.spec != spec:
                raise CallError(
                    Reason.BAD_ARGUMENT,
                    f"{subject} is declared as {spec.dtype} {spec.shape}, "
                    f"but its handle holds {remote.spec.dtype} {remote.spec.shape}",
                )
            self._values[name] = remote.tensor

    def _name_handles(self) -> None:
        request, store = self._request, self._machinery.store
        if not request.lease:
            raise malformed("a result is to be kept, but lease is empty; AcquireLease gives one")
        self._lease = store.renew(self.call.caller, request.lease)
        program = request.program.SerializeToString(deterministic=True)
        self._handles = store.name_handles(
            self._lease, request.request_id, program, len(self.plan.remote_results)
        )

    async def _copy(self, method: Callable[..., _Result], *arguments: Any) -> _Result:
        """Runs a method on a copier thread.

        No tensor may go in or out, since the thread could still hold it after `_release`.
        """
        self._last_copy = copy = self._machinery.copiers.submit(method, *arguments)
        return await asyncio.wrap_future(copy)

    def _allocate(self, name: str) -> Any:
        self._values[name] = self._device.allocate(self.plan.specs[name])
        return self._values[name]

    def _write_inputs(self, data: Sequence[memoryview], checkpoint: Checkpoint) -> None:
        since_checkpoint = 0
        for name, payload in zip(self._inputs_to_copy(), data, strict=False):
            tensor = self._allocate(name)
            for offset in range(0, len(payload), framing.MAX_INLINE_BYTES):
                piece = payload[offset : offset + framing.MAX_INLINE_BYTES]
                self._device.write(tensor, offset, piece)
                since_checkpoint += len(piece)
                if since_checkpoint >= framing.MAX_INLINE_BYTES:
                    since_checkpoint = 0
                    checkpoint()

    async def _download_whole(self, whole: Array) -> memoryview:
        filled = 0
        while filled < whole.size:
            filled += await self._copy(self._download_into, whole[filled:])
        return whole.data

    def _download_into(self, room: Array) -> int:
        chunk = np.frombuffer(self._next_chunk(), np.uint8)
        room[: chunk.size] = chunk
        return chunk.size

    def _start_upload(self, name: str) -> None:
        self._upload = self._device.upload(self._allocate(name))

    def _upload_chunk(self, offset: int, chunk: memoryview) -> None:
        assert self._upload is not None
        self._upload(offset, chunk)

    def _next_chunk(self) -> memoryview:
        return next(self._download)

    def _queue_step(self, step: Step, checkpoint: Checkpoint) -> list[Check]:
        inputs = [None if name is None else self._values[name] for name in step.node.inputs]
        checks: list[Check] = []
        engine, launcher = self._machinery.engine, self._machinery.launcher
        places = list(map(self._in_place.get, step.node.outputs))
        try:
            outputs = engine.queue(
                step.plan, inputs, checkpoint, checks, launcher.aside, launcher.spread, places
            )
        except KernelError as error:
            raise self._failure_of(step, error) from error
        self._values.update(zip(step.node.outputs, outputs, strict=True))
        for output in step.plan.problem.bounded_outputs:
            self.call.actual_specs[step.node.outputs[output]] = TensorSpec.of(outputs[output])
        for name in step.last_uses:
            del self._values[name]
        return checks

    def _check_step(self, step: Step, checks: list[Check]) -> None:
        try:
            for check in checks:
                check()
        except KernelError as error:
            raise self._failure_of(step, error) from error

    def _failure_of(self, step: Step, error: KernelError) -> CallError:
        # The text may quote data, such as a bad index.
        self.call.error_quotes_data = isinstance(error, RejectedError)
        if isinstance(error, PluginError) and error.__cause__ is not None:
            self.call.error_quotes_data = True
            _log_plugin_failure(self.call, step.node.operator.name, error.__cause__)
        return from_kernel(error, step.node.subject)


def _log_plugin_failure(call: Call, operator: str, raised: BaseException) -> None:
    """Logs where a plug-in raised. The text may quote data, so only the caller gets that."""
    places = traceback.walk_tb(raised.__traceback__)
    fields = {
        "call_id": call.id,
        "operator": operator,
        "exception": type(raised).__name__,
        "traceback": [f"{frame.f_code.co_filename}:{line}" for frame, line in places],
    }
    _log.warning("a plug-in raised", extra={"fields": fields})
