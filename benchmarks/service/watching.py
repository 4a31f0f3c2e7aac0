"""What reports and traces cost a small call, beside the same call without them."""

import contextlib
import functools
import http.server
import socket
import statistics
from collections.abc import Iterator

import numpy as np

import opwire
from benchmarks.loopback import HOST, in_background
from benchmarks.report import Figure, Report, Row
from benchmarks.settings import Settings
from benchmarks.timing import Turn, calls_within, interleave_named
from tests.support.servers import ServerProcess

TARGETS = ()

_TABLE = "Reports and traces"
_X = np.zeros(64, np.uint8)


def run(settings: Settings, report: Report) -> None:
    if not settings.wants(_TABLE, "a small call"):
        return
    with report.attempting(_TABLE, "a small call"), contextlib.ExitStack() as stack:

        def connect(**variables: str) -> opwire.Client:
            server = stack.enter_context(ServerProcess(quick=True, **variables))
            if variables and "sending traces" not in server.log:
                raise RuntimeError(f"the server does not trace: {server.log}")
            return stack.enter_context(opwire.Client(server.address))

        up, down = _exporting_to(stack.enter_context(_sink())), _exporting_to(_dead_port(stack))
        plain = connect()
        clients = {
            "neither": plain,
            "a report": plain.with_options(report=lambda report: None),
            "traces, 1 call in 100": connect(
                **up, OTEL_TRACES_SAMPLER="traceidratio", OTEL_TRACES_SAMPLER_ARG="0.01"
            ),
            "traces, every call": connect(**up),
            "the same, with the collector down": connect(**down),
        }
        turns = {name: _mean_call(client) for name, client in clients.items()}
        timings = interleave_named(turns, settings.remote_effort)
        for name, timing in timings.items():
            ratio = timings["neither"].median / timing.median
            report.add(Row(_TABLE, name, {"a call": timing, "ratio": Figure(ratio)}))


def _mean_call(client: opwire.Client) -> Turn:
    """A median would miss the few calls that meet an export."""
    call = functools.partial(client.pad, _X, [(0, 0)])
    call()
    return lambda seconds: statistics.fmean(calls_within(seconds, [call]))


def _exporting_to(port: int) -> dict[str, str]:
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{port}", "no_proxy": HOST}


def _dead_port(stack: contextlib.ExitStack) -> int:
    """It is ours, but does not listen."""
    unused = stack.enter_context(socket.socket())
    unused.bind((HOST, 0))
    return int(unused.getsockname()[1])


@contextlib.contextmanager
def _sink() -> Iterator[int]:
    """The port of a collector that throws the spans away."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *details: object) -> None:
            pass

    with http.server.HTTPServer((HOST, 0), Handler) as server:
        in_background(server.serve_forever, 0.05)
        try:
            yield server.server_port
        finally:
            server.shutdown()
