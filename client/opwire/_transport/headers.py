"""What a call says beside its request: that it wants a report, and which trace it is part of.

A server refuses a request with a field that it does not know, but ignores metadata. So these travel
as an RPC's metadata. Only on a held stream are they fields, since every server that has held
streams knows them.
"""

import sys
from typing import NamedTuple

from opwire._wire import messages
from opwire._wire.framing import MAX_TRACE_HEADER_LENGTH, REPORT_HEADER


class Headers(NamedTuple):
    metadata: tuple[tuple[str, str], ...]
    held_fields: bytes  # The same, as serialized fields of a NumberedRequest.


_NONE = Headers((), b"")


def for_call(*, wants_report: bool) -> Headers:
    """Call it on the caller's own thread or task, where its span is the current one."""
    trace = _trace_context() if "opentelemetry.trace" in sys.modules else {}
    if not (trace or wants_report):
        return _NONE
    metadata = {**trace, REPORT_HEADER: "1"} if wants_report else trace
    fields = messages.NumberedRequest(
        report=wants_report,
        traceparent=trace.get("traceparent"),
        tracestate=trace.get("tracestate"),
    )
    return Headers(tuple(metadata.items()), fields.SerializeToString())


def _trace_context() -> dict[str, str]:
    """The W3C headers. They are written here, since opwire never imports OpenTelemetry itself."""
    current_span = getattr(sys.modules["opentelemetry.trace"], "get_current_span", None)
    if current_span is None:  # Another thread is still importing it.
        return {}
    span = current_span().get_span_context()
    if not span.is_valid:
        return {}
    headers = {"traceparent": f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"}
    if span.trace_state and len(state := span.trace_state.to_header()) <= MAX_TRACE_HEADER_LENGTH:
        headers["tracestate"] = state
    return headers
