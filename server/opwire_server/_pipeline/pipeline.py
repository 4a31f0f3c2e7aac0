"""The one path through the server, which every front end takes."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Container, Sequence
from typing import Any

from opwire._wire import messages, parameters
from opwire._wire.status import Reason
from opwire_kernels.devices import host
from opwire_kernels.engine import Engine
from opwire_server._auth.tenants import Tenant
from opwire_server._config.limits import Limits
from opwire_server._config.settings import Settings
from opwire_server._errors import CallError
from opwire_server._pipeline.calls import Call
from opwire_server._pipeline.carriers import Carrier, OneMessage
from opwire_server._pipeline.execution import Execution, Machinery
from opwire_server._pipeline.regions import Regions
from opwire_server._pipeline.shared_memory import SharedMemory
from opwire_server._pipeline.store import Store
from opwire_server._planning.planner import Planner, ProgramPlan, label
from opwire_server._scheduling.admission import Admission
from opwire_server._scheduling.codec_pool import CodecPool
from opwire_server._scheduling.copiers import Copiers
from opwire_server._scheduling.host_memory import HostMemory
from opwire_server._scheduling.launcher import Launcher
from opwire_server._scheduling.ledger import Ledger

_PARSED_GROWTH = 32  # How much larger a program can be in memory than on the wire.


class Pipeline:
    def __init__(
        self,
        engine: Engine[Any],
        settings: Settings,
        limits: Limits,
        on_fault: Callable[[str], None],
    ) -> None:
        self.engine = engine
        self.settings = settings
        self.limits = limits
        self.on_fault = on_fault
        self.ledger = Ledger(limits, engine.device)
        self.host_memory = HostMemory(self.ledger)
        self.admission = Admission(self.ledger, self.host_memory, settings.wait_limit)
        self.store = Store(self.ledger, settings.lease, self.admission.dispatch)
        self.regions = Regions(self.host_memory)
        self.launcher = Launcher(
            engine.device, CodecPool(host.usable_cores(), limits.codec_memory_bytes)
        )
        self.copiers = Copiers()
        self._machinery = Machinery(
            engine, self.ledger, self.admission, self.store, self.launcher, self.copiers
        )
        self._planner = Planner(engine, limits)
        self._started = asyncio.Event()
        self._refusal: CallError | None = None
        self._last_work = time.monotonic()
        self.calls: dict[Call, asyncio.Task[Any] | None] = {}  # In flight, each with its task.

    def open(self) -> None:
        self._started.set()

    def refuse_new_calls(self, why: str) -> None:
        """Also refuses the calls that wait for admission, which can be retried elsewhere."""
        self._refusal = CallError(Reason.NOT_READY, why)
        self._started.set()
        self.admission.refuse_waiting(self._refusal)

    @property
    def refusing(self) -> bool:
        return self._refusal is not None

    @property
    def idle_seconds(self) -> float:
        """Since the last call with a program. Lease renewals and commands do not count."""
        if any(call.operator != "none" for call in self.calls):
            return 0.0
        return time.monotonic() - self._last_work

    async def finish_calls(self, seconds: float) -> bool:
        return await _wait_until(lambda: not self.calls, seconds)

    async def finish_call(self, call: Call, seconds: float) -> bool:
        return await _wait_until(lambda: call not in self.calls, seconds)

    async def finish_copies(self, seconds: float) -> bool:
        """Waits for the copiers, since a cancelled call does not wait for its last copy."""
        return await _wait_until(lambda: self.copiers.progress is None, seconds)

    async def close(self) -> None:
        await self.store.close()
        self._planner.close()
        self.launcher.close()
        self.copiers.close(wait=not self.launcher.stuck)

    def begin(self, call: Call, tenant: Tenant) -> None:
        """`end` must follow, even if this raises."""
        call.account = account = self.ledger.account(tenant)
        call.host = self.host_memory.new_holding(account)
        account.calls += 1
        account.history.token_uses[call.token] = call.start
        self.calls[call] = asyncio.current_task()

    def end(self, call: Call) -> None:
        if call.account is None:
            return
        call.account.calls -= 1
        del self.calls[call]
        if call.operator != "none":
            self._last_work = time.monotonic()
            history = call.account.history
            history.finished_calls += 1
            history.device_seconds += call.device_seconds

    def cancel(self, call: Call, why: str) -> None:
        """Ends a call as if its client had left, but the client is then told `why`."""
        if not call.cancellation and (task := self.calls[call]):
            call.cancellation = why
            task.cancel()

    def check_load(self, call: Call) -> None:
        """Refuses work from an overloaded tenant. Calls for leases and info skip this check."""
        self.check_open()
        if call.caller.calls > self.limits.calls_per_tenant:
            raise CallError(
                Reason.OVERLOADED,
                f"the tenant has {self.limits.calls_per_tenant} calls in flight, the limit",
            )
        call.host.check_share()

    def check_open(self) -> None:
        if self._refusal is not None:
            raise CallError(self._refusal.reason, str(self._refusal))

    async def wait_until_started(self, call: Call) -> None:
        if not self._started.is_set():
            seconds = self.settings.wait_limit
            # Answer before the deadline, or the caller would not hear the reason.
            if call.deadline is not None:
                remaining = call.deadline - time.monotonic()
                seconds = min(seconds, max(remaining - 1, remaining / 2))
            try:
                async with asyncio.timeout(seconds):
                    await self._started.wait()
            except TimeoutError:
                raise CallError(
                    Reason.NOT_READY, "the server is still compiling its kernels"
                ) from None

    async def plan(
        self, call: Call, program: messages.Program, remote_inputs: frozenset[str]
    ) -> ProgramPlan:
        call.enter("planning")
        call.operator = _label(program, self.engine.operators)
        call.host.hold(call.host.held + program.ByteSize() * _PARSED_GROWTH)
        self.check_load(call)
        await self.wait_until_started(call)
        self.check_open()
        async with call.caller.planning:  # One at a time, so that tenants take turns.
            plan = await self._planner.plan(program, remote_inputs)
        self.check_open()
        return plan

    async def count_outputs(self, call: Call, program: messages.Program) -> int:
        self.check_load(call)
        async with call.caller.planning:
            return await self._planner.count_outputs(program)

    def carrier_for(
        self, request: messages.ExecuteRequest, data: Sequence[memoryview]
    ) -> OneMessage:
        """Chooses the carrier for a call that is one message each way."""
        if request.HasField("placement"):
            on_cpu = self.engine.device.kind == "cpu"
            return SharedMemory(self.regions, request.placement, data, on_cpu=on_cpu)
        return OneMessage(data, self.limits.unary_result_bytes)

    async def execute(
        self,
        call: Call,
        request: messages.ExecuteRequest,
        carrier: Carrier,
        program: bytes | None = None,
    ) -> None:
        """Plan, admit, receive, execute, send. `begin` has authenticated the call.

        `program` is the request's serialized program, if the front end has it already.
        """
        remote_inputs = frozenset(request.handles)
        size = request.ByteSize() + sum(map(len, carrier.data))
        if program and (plan := self._planner.remembered(program, remote_inputs)):
            call.operator = plan.label
            call.host.hold(size + len(program) * _PARSED_GROWTH)
            self.check_load(call)
        else:
            call.host.hold(size)
            plan = await self.plan(call, request.program, remote_inputs)
        with Execution(self._machinery, call, request, plan) as execution:
            if not execution.ask_for_admission(carrier.accept(execution)):
                call.enter("waiting")
                await carrier.wait_for_admission(execution)
            call.enter("receiving")
            await carrier.receive(execution)
            call.enter("running")
            results = await execution.run(carrier.data, whole_results=carrier.whole_results)
            call.enter("sending")
            await carrier.send(execution, results)
            execution.keep_results()


async def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.01)
    return condition()


def _label(program: messages.Program, operators: Container[str]) -> str:
    """Labels a program that is not checked yet, and so may name an unknown operator."""
    name = parameters.operator_of(program.nodes[0]) if program.nodes else ""
    return label(len(program.nodes), name if name in operators else "none")
