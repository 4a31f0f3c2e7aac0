"""Turns OpenTelemetry on if its standard variables ask for it. Only then is it imported."""

import logging
import os
from collections.abc import Sequence
from typing import Protocol
from urllib.parse import urlsplit

from opwire_server._pipeline.calls import Call

_log = logging.getLogger("opwire.server")
_GRPC_PORT = ":4317"


class Traces(Protocol):
    def record(self, calls: Sequence[Call]) -> None:
        """Queues the spans of finished calls. It never waits."""

    def start_flush(self) -> None:
        """Sends the queued spans, in the background."""

    def close(self) -> None:
        """Sends the rest, unless the collector does not answer."""


def start_traces() -> Traces | None:
    """None if tracing is off. Bad settings only warn, since a cluster may set them in all pods."""
    endpoint = _otlp_variable("ENDPOINT")
    exporters = _variable("OTEL_TRACES_EXPORTER").replace(",", " ").split()
    disabled = _variable("OTEL_SDK_DISABLED") == "true" or exporters == ["none"]
    if disabled or not (endpoint or exporters):
        return None
    try:
        if exporters and "otlp" not in exporters:
            raise ValueError(f"OTEL_TRACES_EXPORTER is {','.join(exporters)}; it must be otlp")
        protocol = _otlp_variable("PROTOCOL") or _protocol_of(endpoint)
        from opwire_server._telemetry.otlp import OtlpTraces

        traces = OtlpTraces(protocol)
    except ImportError as missing:
        _log.warning("traces are off, since they need the extra opwire[otel]: %s", missing)
        return None
    except (ValueError, OSError) as error:
        _log.warning("traces are off: %s", error)
        return None
    _log.info("sending traces by OTLP, as %s", protocol)
    return traces


def _protocol_of(endpoint: str) -> str:
    """Guesses the protocol from the port, since SDKs differ in their default."""
    host_and_port = urlsplit(endpoint).netloc or endpoint
    return "grpc" if host_and_port.endswith(_GRPC_PORT) else "http/protobuf"


def _otlp_variable(suffix: str) -> str:
    for_traces = _variable(f"OTEL_EXPORTER_OTLP_TRACES_{suffix}")
    return for_traces or _variable(f"OTEL_EXPORTER_OTLP_{suffix}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
