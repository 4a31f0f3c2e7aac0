"""Sends spans to a collector with OpenTelemetry's SDK, which reads its own OTEL_* variables."""

import logging
import random
import threading
import time
from collections.abc import Callable, Sequence

from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator

from opwire import __version__
from opwire_server._pipeline.calls import Call
from opwire_server._telemetry.spans import add_spans

_EXPORT_SECONDS = 1.0  # At shutdown, a collector that takes longer over one batch counts as down.
_CLOSE_SECONDS = 3.0  # For all batches.
_log = logging.getLogger("opwire.server")


class OtlpTraces:
    """Has its own tracer provider: the global one belongs to any program that embeds the server."""

    def __init__(self, protocol: str) -> None:
        self._exporter = _WatchedExporter(_new_exporter(protocol))
        self._provider = TracerProvider(
            resource=_resource(), id_generator=_Ids(), shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(self._exporter))
        self._tracer = self._provider.get_tracer("opwire", __version__)

    def record(self, calls: Sequence[Call]) -> None:
        for call in calls:
            # Unauthenticated callers must not be able to fill the collector.
            if call.account is not None and not (call.routine and call.code == "OK"):
                add_spans(self._tracer, call)

    def start_flush(self) -> None:
        _in_background(self._provider.force_flush)

    def close(self) -> None:
        """Sends the last spans, but gives up sooner than the SDK's 30 s."""
        closing = _in_background(self._provider.shutdown)
        deadline = time.monotonic() + _CLOSE_SECONDS
        while closing.is_alive() and not self._exporter.is_down and time.monotonic() < deadline:
            closing.join(0.01)
        if closing.is_alive():
            _log.warning("dropping the last spans, since the collector does not take them")
            _in_background(self._exporter.shutdown)  # It ends the exporter's retries.


class _WatchedExporter(SpanExporter):
    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter
        self._trying_since: float | None = None  # None while the last export has succeeded.
        self._closed = False

    @property
    def is_down(self) -> bool:
        since = self._trying_since
        return since is not None and time.monotonic() - since > _EXPORT_SECONDS

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if self._closed:
            return SpanExportResult.FAILURE
        self._trying_since = self._trying_since or time.monotonic()
        result = self._exporter.export(spans)
        if result is SpanExportResult.SUCCESS:
            self._trying_since = None
        return result

    def shutdown(self) -> None:
        if not self._closed:
            self._closed = True
            self._exporter.shutdown()


class _Ids(IdGenerator):
    """Own random ids: after a plug-in's `random.seed`, the SDK's would repeat on all replicas."""

    def __init__(self) -> None:
        self._random = random.Random()

    def generate_span_id(self) -> int:
        return self._random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return self._random.getrandbits(128) or 1


def _new_exporter(protocol: str) -> SpanExporter:
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol}; it must be grpc or http/protobuf")


def _resource() -> Resource:
    given = Resource.create()
    is_named = not str(given.attributes[SERVICE_NAME]).startswith("unknown_service")
    named = given if is_named else given.merge(Resource({SERVICE_NAME: "opwire"}))
    return Resource({SERVICE_VERSION: __version__}).merge(named)


def _in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name="opwire-traces", daemon=True)
    thread.start()
    return thread
