"""The methods of opwire.v1.OpwireService. They take and give serialized messages."""

import contextlib
import dataclasses
import sys
from typing import Any

import grpc

from opwire import __version__
from opwire._wire import framing, messages
from opwire._wire.status import Reason
from opwire_kernels import naive
from opwire_kernels.plugins.definition import Plugin
from opwire_server._errors import CallError
from opwire_server._frontend.held import HeldStreams
from opwire_server._frontend.rpc import Body, Rpcs
from opwire_server._frontend.stream import execute_stream
from opwire_server._pipeline.calls import Call
from opwire_server._pipeline.pipeline import Pipeline
from opwire_server._planning import requests
from opwire_server._planning.planner import describe
from opwire_server._telemetry.reports import report_of


class Service:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._store = pipeline.store

    def handlers(self, rpcs: Rpcs, held: HeldStreams) -> grpc.GenericRpcHandler:
        def unary(name: str, body: Body, *, routine: bool = False) -> tuple[str, Any]:
            return name, grpc.unary_unary_rpc_method_handler(
                rpcs.handler(name, body, routine=routine)
            )

        stream = rpcs.handler("ExecuteStream", self._execute_stream)
        methods: list[tuple[str, Any]] = [
            unary("GetInfo", self._get_info),
            unary("Plan", self._plan),
            unary("Execute", self._execute),
            ("ExecuteStream", grpc.stream_stream_rpc_method_handler(stream)),
            ("ExecuteMany", grpc.stream_stream_rpc_method_handler(held.serve)),
            unary("AcquireLease", self._acquire_lease),
            unary("RenewLease", self._renew_lease, routine=True),
            unary("ReleaseLease", self._release_lease),
            unary("OpenRegion", self._open_region),
        ]
        return grpc.method_handlers_generic_handler(framing.SERVICE, dict(methods))

    async def _get_info(self, call: Call, serialized: bytes, context: Any) -> bytes:
        requests.parse(messages.GetInfoRequest, serialized)
        pipeline, account = self._pipeline, call.caller
        await pipeline.wait_until_started(call)
        return messages.GetInfoResponse(
            version=__version__,
            device=pipeline.engine.device.name,
            hardware=pipeline.engine.device.description,
            tenant=account.tenant.name,
            memory_limit=pipeline.ledger.quota(account.tenant),
            memory_used=account.used,
            stored_tensors=account.handles,
            running_calls=account.running,
            waiting_calls=account.waiting,
            limits=dataclasses.asdict(pipeline.limits),
            operators=map(self._describe_operator, pipeline.engine.operators),
        ).SerializeToString()

    def _describe_operator(self, name: str) -> messages.OperatorInfo:
        engine = self._pipeline.engine
        described = messages.OperatorInfo(name=name)
        for algorithm in engine.algorithms[name]:
            described.algorithms.add(
                name=algorithm.name,
                deterministic=algorithm.deterministic,
                withdrawn=engine.withdrawn.get((name, algorithm.name)),
            )
        if not isinstance(engine.operators[name], Plugin):
            described.algorithms.add(name=naive.NAME, deterministic=True)
        return described

    async def _plan(self, call: Call, serialized: bytes, context: Any) -> bytes:
        request = requests.parse(messages.PlanRequest, serialized)
        plan = await self._pipeline.plan(call, request.program, frozenset(request.stored_inputs))
        if refusal := self._pipeline.ledger.refusal(call.caller, plan.peak, plan.subject):
            raise refusal
        async with call.caller.planning:
            return (await describe(plan)).SerializeToString()

    async def execute(self, call: Call, serialized: bytes, context: Any) -> framing.Parts:
        """Serves Execute, and each call of a held stream."""
        request, data, program = requests.parse_call(serialized)
        carrier = self._pipeline.carrier_for(request, data)
        await self._pipeline.execute(call, request, carrier, program)
        response, results = carrier.reply
        if call.wants_report:
            response.report.CopyFrom(report_of(call))
        return framing.parts(response.SerializeToString(), results)

    async def _execute(self, call: Call, serialized: bytes, context: Any) -> bytes:
        return b"".join(await self.execute(call, serialized, context))

    async def _execute_stream(self, call: Call, unused_iterator: Any, context: Any) -> None:
        await execute_stream(self._pipeline, call, context)

    async def _acquire_lease(self, call: Call, serialized: bytes, context: Any) -> bytes:
        requests.parse(messages.AcquireLeaseRequest, serialized)
        self._pipeline.check_open()
        advertised = self._pipeline.settings.advertise
        return messages.AcquireLeaseResponse(
            lease=self._store.open_lease(call.caller).id,
            seconds=self._store.lease_seconds,
            address=str(advertised or ""),
        ).SerializeToString()

    async def _renew_lease(self, call: Call, serialized: bytes, context: Any) -> bytes:
        request = requests.parse(messages.RenewLeaseRequest, serialized)
        lease = self._store.renew(call.caller, request.lease)
        freeing = self._store.free(lease, request.free_handles, request.abandoned_request_ids)
        del request  # Parsed, it can be large.
        await freeing
        return messages.RenewLeaseResponse().SerializeToString()

    async def _release_lease(self, call: Call, serialized: bytes, context: Any) -> bytes:
        request = requests.parse(messages.ReleaseLeaseRequest, serialized)
        with contextlib.suppress(CallError):
            await self._store.end_lease(self._store.renew(call.caller, request.lease))
        return messages.ReleaseLeaseResponse().SerializeToString()

    async def _open_region(self, call: Call, serialized: bytes, context: Any) -> bytes:
        request = requests.parse(messages.OpenRegionRequest, serialized)
        if sys.platform != "linux" or not context.peer().startswith("unix:"):
            raise CallError(
                Reason.UNKNOWN_FEATURE, "memory is shared only on Linux, through --local-socket"
            )
        self._pipeline.check_open()
        region = self._pipeline.regions.open(call.caller, request.size)
        return messages.OpenRegionResponse(region=region.name).SerializeToString()
