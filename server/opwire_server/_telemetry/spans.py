"""A call's spans. They are made once it has ended, so tracing adds nothing to its own path."""

import itertools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from opwire._wire.framing import MAX_TRACE_HEADER_LENGTH
from opwire_server._pipeline.calls import Call
from opwire_server._telemetry.nodes import describe, slowest, timed_nodes

_MAX_NODE_SPANS = 256  # More would hold up the event loop, and fill the SDK's queue.
_NAMES_OF_STATES = {
    "planning": "plan",
    "waiting": "queue for memory",
    "receiving": "receive",
    "running": "queue for device",  # Up to its first turn. The nodes' spans cover the rest.
    "sending": "send",
}
_W3C = TraceContextTextMapPropagator()


class _Child(NamedTuple):
    name: str
    start: float  # By the monotonic clock.
    end: float
    attributes: dict[str, Any] | None = None


def add_spans(tracer: Tracer, call: Call) -> None:
    clock_offset = time.time_ns() - time.monotonic_ns()

    def timestamp(moment: float) -> int:
        return clock_offset + int(moment * 1e9)

    name = f"opwire {call.method if call.operator == 'none' else call.operator}"
    span = tracer.start_span(
        name, _callers_context(call), SpanKind.SERVER, start_time=timestamp(call.start)
    )
    if not span.is_recording():  # It was not sampled.
        return
    span.set_attributes(_attributes(call))
    if call.code != "OK":
        text = "" if call.error_quotes_data else call.error
        span.set_status(StatusCode.ERROR, text or call.reason or call.code)
    parent = set_span_in_context(span, Context())
    for child in itertools.chain(_stages(call), _nodes(call)):
        start = timestamp(child.start)
        made = tracer.start_span(child.name, parent, attributes=child.attributes, start_time=start)
        made.end(timestamp(child.end))
    span.end(timestamp(call.start + call.seconds))


def _callers_context(call: Call) -> Context:
    headers = {"traceparent": call.traceparent, "tracestate": call.tracestate}
    usable = {key: text for key, text in headers.items() if len(text) <= MAX_TRACE_HEADER_LENGTH}
    return _W3C.extract(usable, Context())


def _attributes(call: Call) -> dict[str, Any]:
    fields = {
        "call_id": call.id,
        "method": call.method,
        "tenant": call.caller.tenant.name,
        "peer": call.peer,
        "code": call.code,
        "queue_seconds": call.queue_seconds,
        "transfer_seconds": call.transfer_seconds,
        "device_seconds": call.device_seconds,
        "received_bytes": call.received_bytes,
        "sent_bytes": call.sent_bytes,
    }
    if call.reason:
        fields["reason"] = call.reason
    if call.plan is not None:
        fields["nodes"] = len(call.plan.steps)
    return {f"opwire.{key}": value for key, value in fields.items()}


def _stages(call: Call) -> Iterator[_Child]:
    changes = [*call.states, ("ended", call.start + call.seconds)]
    for (state, start), (_, end) in itertools.pairwise(changes):
        if state == "running":
            end = max(start, min((use.start for use in call.device_use.values()), default=end))
        yield _Child(_NAMES_OF_STATES[state], start, end)


def _nodes(call: Call) -> Iterator[_Child]:
    for node in slowest(timed_nodes(call), _MAX_NODE_SPANS):
        if node.use is not None:
            attributes = {
                "opwire.node": node.name,
                "opwire.algorithm": node.algorithm,
                "opwire.inputs": describe(node.inputs),
                "opwire.outputs": describe(node.outputs),
                "opwire.device_seconds": node.device_seconds,
            }
            yield _Child(node.operator, node.use.start, node.use.end, attributes)
