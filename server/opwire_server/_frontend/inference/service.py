"""The methods of inference.GRPCInferenceService.

Their messages can be large, so the port is relayed. A request stays unread, at its client, until we
know who sent it and the call has reserved host memory for it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from opwire import __version__
from opwire._wire.framing import MAX_MESSAGE_BYTES, Parts
from opwire._wire.messages import ExecuteRequest
from opwire._wire.status import Reason
from opwire_server._errors import CallError, malformed
from opwire_server._frontend.inference import messages, models, programs, tensors
from opwire_server._frontend.relay.context import RelayedContext
from opwire_server._frontend.relay.port import RelayedPort
from opwire_server._frontend.rpc import Handler, Rpcs
from opwire_server._pipeline.calls import Call
from opwire_server._pipeline.carriers import OneMessage
from opwire_server._pipeline.pipeline import Pipeline

_Fields: TypeAlias = dict[str, Any]  # The fields of a response.
_Method: TypeAlias = Callable[[Call, Any, Sequence[memoryview]], Awaitable[_Fields]]

_MESSAGES_IN_HOST_MEMORY = 8
_LARGEST_MESSAGE_BYTES = 1 << 30
_READ_AHEAD_BYTES = 1 << 20  # The most that gRPC buffers for a call that we do not read.
_LEAST_WAITING_CALLS = 128
_ENVELOPE_BYTES = 64 << 10  # So that tensors of exactly the limit fit, with their description.


class InferenceService:
    def __init__(
        self, pipeline: Pipeline, *, ready: Callable[[], bool], alive: Callable[[], bool]
    ) -> None:
        self._pipeline = pipeline
        self._operators = pipeline.engine.operators
        self._ready = ready
        self._alive = alive
        host_memory = pipeline.limits.host_memory_bytes
        self._message_limit = min(
            max(host_memory // _MESSAGES_IN_HOST_MEMORY, MAX_MESSAGE_BYTES), _LARGEST_MESSAGE_BYTES
        )
        self._idle_call_bytes = min(_READ_AHEAD_BYTES, host_memory // _LEAST_WAITING_CALLS)

    def new_port(self, rpcs: Rpcs, on_failure: Callable[[str], None]) -> RelayedPort:
        methods: dict[str, _Method] = {
            "ServerMetadata": self._server_metadata,
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
            "ModelConfig": self._model_config,
            "ModelInfer": self._model_infer,
        }
        handlers = {
            "ServerLive": _probe("ServerLive", "live", self._alive),
            "ServerReady": _probe("ServerReady", "ready", self._ready),
            **{name: self._handler(rpcs, name, method) for name, method in methods.items()},
        }
        return RelayedPort(
            messages.SERVICE,
            handlers,
            self._message_limit + _ENVELOPE_BYTES,
            hang_limit=self._pipeline.settings.hang_limit,
            on_failure=on_failure,
        )

    def _handler(self, rpcs: Rpcs, name: str, method: _Method) -> Handler:
        async def answer(call: Call, context: RelayedContext) -> Parts:
            with call.transferring():
                serialized = await _read(context, self._pipeline.settings.stall_limit)
            fields = await method(call, *messages.parse_request(name, serialized))
            return messages.serialize_response(name, **fields)

        async def body(call: Call, unused_request: None, context: RelayedContext) -> None:
            call.host.hold(self._idle_call_bytes)
            call.host.check_share()
            call.enter("waiting")
            async with call.host.prepay(self._message_limit, self._pipeline.settings.wait_limit):
                call.queue_seconds += time.monotonic() - call.start
                call.enter("receiving")
                await self._write(call, context, await answer(call, context))

        return rpcs.handler(name, body, routine=name != "ModelInfer")

    async def _write(self, call: Call, context: RelayedContext, reply: Parts) -> None:
        seconds, size = self._pipeline.settings.stall_limit, sum(map(len, reply))
        try:
            with call.transferring():
                await context.reply(reply, seconds)
        except (TimeoutError, asyncio.CancelledError) as interruption:
            # gRPC cannot take a write back. The call gives up its reservation, but the reply counts
            # against its tenant until the client reads or leaves.
            call.host.hold(max(size, self._idle_call_bytes))
            if isinstance(interruption, asyncio.CancelledError):
                raise
            raise CallError(
                Reason.STALLED, f"the reply was not read in {seconds:g} s (--stall-limit)"
            ) from None

    async def _server_metadata(self, call: Call, request: Any, raw_inputs: object) -> _Fields:
        return {"name": "opwire", "version": __version__, "extensions": ["model_configuration"]}

    async def _model_ready(self, call: Call, request: Any, raw_inputs: object) -> _Fields:
        known = models.exists(self._operators, request.name, request.version)
        return {"ready": known and self._ready()}

    async def _model_metadata(self, call: Call, request: Any, raw_inputs: object) -> _Fields:
        return models.metadata(models.find(self._operators, request.name, request.version))

    async def _model_config(self, call: Call, request: Any, raw_inputs: object) -> _Fields:
        operator = models.find(self._operators, request.name, request.version)
        return {"config": {"name": operator.name, "platform": models.PLATFORM}}

    async def _model_infer(
        self, call: Call, request: Any, raw_inputs: Sequence[memoryview]
    ) -> _Fields:
        operator = models.find(self._operators, request.model_name, request.model_version)
        call.operator = operator.name
        program = programs.build(operator, request)
        count = len(operator.outputs) or await self._pipeline.count_outputs(call, program)
        programs.name_outputs(program, operator, count, request)
        data = tensors.read_data(request, raw_inputs)
        carrier = OneMessage(data, self._message_limit)
        await self._pipeline.execute(call, ExecuteRequest(program=program), carrier)
        response, results = carrier.reply
        return {
            "model_name": operator.name,
            "model_version": models.VERSION,
            "id": request.id,
            "outputs": programs.describe_results(program, response.outputs),
            "raw_output_contents": results,
        }


def _probe(method: str, field: str, state: Callable[[], bool]) -> Handler:
    """A readiness or liveness check. It needs no token, reads no request, and is not logged."""

    async def handle(unused_request: None, context: RelayedContext) -> None:
        fields: _Fields = {field: state()}
        await context.reply(messages.serialize_response(method, **fields))

    return handle


async def _read(context: RelayedContext, seconds: float) -> memoryview:
    try:
        serialized = await context.read(seconds)
    except TimeoutError:
        raise CallError(
            Reason.STALLED, f"the request did not arrive in {seconds:g} s (--stall-limit)"
        ) from None
    if serialized is None:
        raise malformed("no request came: it was cut off, or is over this port's message limit")
    return serialized
