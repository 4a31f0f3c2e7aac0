"""An OTLP receiver on loopback, for both transports, made from OpenTelemetry's own messages."""

import contextlib
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.servers import wait_until


class Span(NamedTuple):
    message: object
    resource: dict

    @property
    def name(self):
        return self.message.name

    @property
    def attributes(self):
        return _as_dict(self.message.attributes)

    @property
    def start(self):
        return self.message.start_time_unix_nano

    @property
    def end(self):
        return self.message.end_time_unix_nano


class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []
        self.endpoints = {}  # By protocol.

    def Export(self, request, context):  # noqa: N802 - the name is OTLP's
        for group in request.resource_spans:
            resource = _as_dict(group.resource.attributes)
            self.spans += [
                Span(span, resource) for each in group.scope_spans for span in each.spans
            ]
        return trace_service_pb2.ExportTraceServiceResponse()

    def call(self, **attributes):
        """Waits for a call's span, which comes last. Gives it, and its children in their order."""
        wanted = {f"opwire.{key}": value for key, value in attributes.items()}.items()
        (span, *_) = wait_until(lambda: [s for s in self.spans if wanted <= s.attributes.items()])
        children = [s for s in self.spans if s.message.parent_span_id == span.message.span_id]
        return span, sorted(children, key=lambda child: (child.start, child.end))


@contextlib.contextmanager
def receiving():
    receiver = Receiver()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            body = self.rfile.read(int(self.headers["Content-Length"]))
            receiver.Export(trace_service_pb2.ExportTraceServiceRequest.FromString(body), None)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *details):
            pass

    over_grpc = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(receiver, over_grpc)
    receiver.endpoints["grpc"] = f"http://127.0.0.1:{over_grpc.add_insecure_port('127.0.0.1:0')}"
    over_grpc.start()
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as over_http:
        receiver.endpoints["http/protobuf"] = f"http://127.0.0.1:{over_http.server_port}"
        threading.Thread(target=over_http.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield receiver
        finally:
            over_http.shutdown()
            over_grpc.stop(0)


def _as_dict(attributes):
    return {attribute.key: _value(attribute.value) for attribute in attributes}


def _value(value):
    if value.HasField("array_value"):
        return list(map(_value, value.array_value.values))
    return getattr(value, value.WhichOneof("value"))
