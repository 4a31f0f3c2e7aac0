"""The methods of inference.GRPCInferenceService.

All are unary, but are served as streams of one message, which look the same on the wire. gRPC would
otherwise read each request, however large, before we know who sent it or whether there is room.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

import grpc

from opwire import __version__
from opwire._wire.messages import ExecuteRequest
from opwire._wire.status import Reason
from opwire_server._errors import CallError, malformed
from opwire_server._frontend import ports
from opwire_server._frontend.gate import when_rpc_ends
from opwire_server._frontend.inference import messages, models, programs, slots, tensors
from opwire_server._frontend.rpc import Handler, Rpcs
from opwire_server._pipeline.calls import Call
from opwire_server._pipeline.pipeline import Pipeline

_Fields: TypeAlias = dict[str, Any]  # Of a response.
_Method: TypeAlias = Callable[[Call, Any, Sequence[memoryview]], Awaitable[_Fields]]

_MAX_RPCS = 4 * slots.MAX_CALLS  # A backstop, with room for probes and refusals.
_ENVELOPE_BYTES = 64 << 10  # So that tensors of exactly the limit fit, with their description.


class InferenceService:
    def __init__(
        self, pipeline: Pipeline, *, ready: Callable[[], bool], alive: Callable[[], bool]
    ) -> None:
        self._pipeline = pipeline
        self._operators = pipeline.engine.operators
        self._ready = ready
        self._alive = alive
        self._slots = slots.Slots(pipeline.settings.wait_limit)
        self._message_limit = slots.message_limit(pipeline.limits)

    def new_server(self, rpcs: Rpcs) -> grpc.aio.Server:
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
        streams: dict[str, Any] = {
            name: grpc.stream_stream_rpc_method_handler(handle) for name, handle in handlers.items()
        }
        server = ports.new_server([], self._message_limit + _ENVELOPE_BYTES, _MAX_RPCS)
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(messages.SERVICE, streams)]
        )
        return server

    def _handler(self, rpcs: Rpcs, name: str, method: _Method) -> Handler:
        async def answer(call: Call, context: Any) -> bytes:
            serialized = await _read(context, self._pipeline.settings.stall_limit)
            fields = await method(call, *messages.parse_request(name, serialized))
            return messages.serialize_response(name, **fields)

        async def body(call: Call, unused_iterator: Any, context: Any) -> None:
            async with self._slots.held(call.caller.tenant.name):
                call.queue_seconds += time.monotonic() - call.start
                await self._write(call, context, await answer(call, context))

        return rpcs.handler(name, body, routine=name != "ModelInfer")

    async def _write(self, call: Call, context: Any, reply: bytes) -> None:
        seconds = self._pipeline.settings.stall_limit
        try:
            async with asyncio.timeout(seconds):
                # Apart from the reply, or gRPC would try to send it again with an error.
                await _unless_gone(context.send_initial_metadata(()))
                await _unless_gone(context.write(reply))
        except TimeoutError:
            # gRPC cannot take a write back. The call gives up its slot, but it and its reply count
            # against its tenant until the client reads or leaves.
            call.buffer(len(reply))
            when_rpc_ends(self._slots.count_call(call.caller.tenant.name))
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
        response, results = await self._pipeline.execute(
            call, ExecuteRequest(program=program), data, self._message_limit
        )
        return {
            "model_name": operator.name,
            "model_version": models.VERSION,
            "id": request.id,
            "outputs": programs.describe_results(program, response.outputs),
            "raw_output_contents": results,
        }


def _probe(method: str, field: str, state: Callable[[], bool]) -> Handler:
    """Like gRPC's health check, it needs no token and leaves no trace. It reads no request."""

    async def handle(unused_iterator: Any, context: Any) -> None:
        fields: _Fields = {field: state()}
        await _unless_gone(context.write(messages.serialize_response(method, **fields)))

    return handle


async def _read(context: Any, seconds: float) -> bytes:
    try:
        async with asyncio.timeout(seconds):
            serialized = await _unless_gone(context.read())
    except TimeoutError:
        raise CallError(
            Reason.STALLED, f"the request did not arrive in {seconds:g} s (--stall-limit)"
        ) from None
    if not isinstance(serialized, bytes):
        raise malformed("no request came: it was cut off, or is over this port's message limit")
    return serialized


async def _unless_gone(transfer: Awaitable[object]) -> object:
    try:
        return await transfer
    except (grpc.aio.InternalError, asyncio.InvalidStateError) as error:
        raise asyncio.CancelledError from error
