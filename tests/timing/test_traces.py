"""OpenTelemetry traces, as a collector on loopback gets them."""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire
from opwire_server._telemetry import traces
from tests.inference.raw_client import RawClient
from tests.support.images import file_of, picture
from tests.support.servers import ServerProcess, child_environment, running, wait_until
from tests.tenancy.team import connect, replace_file, tenants_file
from tests.tenancy.wire import MIB, Wire, echo, grow, outcome
from tests.timing.ways import SLOW_SECONDS, serving_every_way, three_nodes

try:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    from opwire_server._telemetry import otlp
    from tests.timing.receiver import receiving
except ImportError as missing:
    pytest.skip(f"traces need the extra otel: {missing}", allow_module_level=True)

X = np.ones(5, np.float32)
TRACER = TracerProvider().get_tracer("a caller")
TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PROTOCOLS = ["grpc", "http/protobuf"]
SERVER, ERROR = 2, 2  # A span's kind and status, on the wire.


def variables_for(endpoint, protocol="http/protobuf"):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "no_proxy": "127.0.0.1",
    }


@contextlib.contextmanager
def environment(**variables):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("OTEL_")]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def receiver():
    with receiving() as started:
        yield started


@pytest.fixture(scope="module")
def variables(receiver):
    return variables_for(receiver.endpoints["http/protobuf"]) | {"OTEL_BSP_SCHEDULE_DELAY": "10"}


@pytest.fixture(scope="module")
def server(variables):
    with contextlib.ExitStack() as stack:
        with environment(**variables):
            started = stack.enter_context(serving_every_way(memory_limit="64MiB"))
        yield started


@pytest.fixture
def reports():
    return []


@pytest.fixture
def client(server, reports):
    with opwire.Client(server.address) as connected:
        yield connected.with_options(report=reports.append)


def assert_under(span, callers):
    context = callers.get_span_context()
    assert span.message.trace_id == context.trace_id.to_bytes(16)
    assert span.message.parent_span_id == context.span_id.to_bytes(8)


def steps(children):
    """Their names. A plan that the server remembers has no span."""
    return [child.name for child in children if child.name != "plan"]


def test_a_call_and_its_parts_are_under_the_callers_span(server, way, receiver, reports):
    before = time.time_ns()
    with opwire.Client(way.address(server)) as client, TRACER.start_as_current_span("job") as job:
        three_nodes(client.with_options(report=reports.append), way.x)
    span, children = receiver.call(call_id=reports[0].call_id)
    assert_under(span, job)
    assert (span.name, span.message.kind, span.message.status.code) == ("opwire graph", SERVER, 0)
    assert span.attributes["opwire.method"] == way.method
    assert span.attributes["opwire.received_bytes"] == way.x.nbytes
    assert span.resource["service.name"] == "opwire"
    assert steps(children) == ["receive", "queue for device", "flip", "acme.slow", "concat", "send"]
    moments = [before, span.start, *(t for c in children for t in (c.start, c.end)), span.end]
    assert all(earlier <= later for earlier, later in itertools.pairwise(moments))
    *_, slow, concat, _ = children
    assert slow.end - slow.start >= SLOW_SECONDS * 1e9
    assert concat.attributes == {
        "opwire.node": reports[0].nodes[2].name,
        "opwire.algorithm": reports[0].nodes[2].algorithm,
        "opwire.inputs": [f"float32[{way.length}]"] * 2,
        "opwire.outputs": [f"float32[{2 * way.length}]"],
        "opwire.device_seconds": reports[0].nodes[2].device_seconds,
    }


def test_a_failed_call_is_an_error_and_quotes_no_data(server, way, receiver):
    with (
        opwire.Client(way.address(server)) as client,
        TRACER.start_as_current_span("job") as job,
        pytest.raises(opwire.Internal, match="secret") as caught,
    ):
        three_nodes(client, way.x, fails=True)
    span, children = receiver.call(call_id=caught.value.call_id)
    assert_under(span, job)
    assert (span.message.status.code, span.message.status.message) == (ERROR, "PLUGIN_FAILED")
    assert steps(children)[2:] == ["flip", "acme.slow", "acme.faulty"]
    assert "secret" not in str([span, children])


def test_each_call_on_a_held_stream_has_its_own_parent(server, receiver):
    async def one(client):
        reports = []
        with TRACER.start_as_current_span("task") as task:
            await client.with_options(report=reports.append).flip(X)
        return reports[0].call_id, task

    async def many():
        async with opwire.AsyncClient(server.address) as client:
            return await asyncio.gather(*(one(client) for _ in range(20)))

    for call_id, task in asyncio.run(many()):
        span, _ = receiver.call(call_id=call_id)
        assert span.attributes["opwire.method"] == "ExecuteMany"
        assert_under(span, task)


def test_an_async_call_that_runs_on_a_thread_keeps_its_parent(server, receiver, reports):
    async def large():
        async with opwire.AsyncClient(server.address) as client:
            with TRACER.start_as_current_span("task") as task:
                await client.with_options(report=reports.append).flip(np.ones(MIB))
            return task

    task = asyncio.run(large())
    assert_under(receiver.call(call_id=reports[0].call_id)[0], task)


def test_the_inference_port_takes_the_context_from_metadata(server, receiver):
    with RawClient(server) as client:
        client._metadata += [("traceparent", f"00-{TRACE_ID}-{PARENT_ID}-01")]
        client._metadata += [("tracestate", "a=1"), ("tracestate", "b=2")]
        client.infer("flip", x=X)
    span, children = receiver.call(method="ModelInfer")
    assert (span.message.trace_id.hex(), span.message.parent_span_id.hex()) == (TRACE_ID, PARENT_ID)
    assert span.message.trace_state == "a=1,b=2"
    assert {"queue for memory", "receive", "flip", "send"} <= set(steps(children))


@pytest.mark.parametrize(("members", "kept"), [(1, True), (32, False)], ids=["short", "too long"])
def test_tracestate_is_passed_on_and_so_is_the_choice_not_to_sample(
    server, way, receiver, reports, members, kept
):
    state = trace.TraceState([(f"vendor{n}", "v" * 250) for n in range(members)])
    with opwire.Client(way.address(server)) as client:
        for sampled in (0, 1):
            context = trace.SpanContext(7, 9, False, trace.TraceFlags(sampled), state)
            with trace.use_span(trace.NonRecordingSpan(context)):
                client.with_options(report=reports.append).flip(way.x)
    span, _ = receiver.call(call_id=reports[1].call_id)
    assert span.message.trace_state == (state.to_header() if kept else "")
    assert reports[0].call_id not in [s.attributes.get("opwire.call_id") for s in receiver.spans]


def test_with_no_usable_context_a_call_starts_a_trace(server, client, receiver, reports):
    client.flip(X)
    assert not receiver.call(call_id=reports[0].call_id)[0].message.parent_span_id
    with Wire(server) as wire:
        wire.metadata.append(("traceparent", "not one"))
        assert outcome(wire.future("Execute", grow(4321))) == "OK"
    assert not receiver.call(sent_bytes=4321)[0].message.parent_span_id


def test_a_wait_for_memory_has_a_span(server, client, receiver):
    with ThreadPoolExecutor() as pool, Wire(server) as wire:
        hog = wire.start(echo(16 * MIB)).go_ahead()
        waiter = pool.submit(client.put, np.ones(60 * MIB, np.uint8))
        wait_until(lambda: server.pipeline.ledger.accounts["anonymous"].waiting)
        time.sleep(SLOW_SECONDS)
        hog.call.cancel()
        waiter.result().free()
    _, children = receiver.call(received_bytes=60 * MIB)
    (wait,) = (child for child in children if child.name == "queue for memory")
    assert wait.end - wait.start >= SLOW_SECONDS * 1e9


def test_an_image_node_has_a_span(client, receiver, reports):
    client.decode_images([file_of(picture(8, 8))], 8)
    span, children = receiver.call(call_id=reports[0].call_id)
    (node,) = (child for child in children if child.name == "decode_images")
    assert span.start < node.start < node.end < span.end


def test_strangers_and_lease_renewals_leave_no_span(variables, receiver, tmp_path):
    file = replace_file(tmp_path / "tenants.toml", tenants_file(ann=""))
    with environment(**variables, OTEL_SERVICE_NAME="gpu-7"), running(tenants=file) as server:
        with connect(server, "eve") as eve, pytest.raises(opwire.Unauthenticated):
            eve.flip(X)
        with connect(server, "ann") as ann:
            ann.put(X).free()
            ann.info()
        receiver.call(tenant="ann", method="GetInfo")
    ours = [span.attributes for span in receiver.spans if span.resource["service.name"] == "gpu-7"]
    calls = [attributes for attributes in ours if "opwire.method" in attributes]
    assert {call["opwire.tenant"] for call in calls} == {"ann"}
    assert "RenewLease" not in {call["opwire.method"] for call in calls}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_shutdown_sends_the_last_spans(receiver, reports, protocol, monkeypatch):
    monkeypatch.setattr(otlp, "_EXPORT_SECONDS", 30)  # So that a busy machine cannot lose them.
    monkeypatch.setattr(otlp, "_CLOSE_SECONDS", 30)
    variables = variables_for(receiver.endpoints[protocol], protocol)
    with (
        environment(**variables, OTEL_BSP_SCHEDULE_DELAY="1000000"),
        running() as server,
        opwire.Client(server.address) as client,
    ):
        client.with_options(report=reports.append).flip(X)
    assert reports[0].call_id in [span.attributes.get("opwire.call_id") for span in receiver.spans]


@pytest.mark.slow
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("fault", ["refuses", "never answers"])
def test_a_collector_that_is_down_holds_up_no_call_and_no_exit(protocol, fault):
    """One export would outlast this test's limits, and the SDK's own shutdown too."""
    with socket.socket() as collector:
        collector.bind(("127.0.0.1", 0))
        if fault == "never answers":
            collector.listen()
        variables = variables_for(f"http://127.0.0.1:{collector.getsockname()[1]}", protocol)
        variables |= {"OTEL_EXPORTER_OTLP_TIMEOUT": "600", "OTEL_BSP_MAX_QUEUE_SIZE": "512"}
        with ServerProcess(quick=True, **variables) as server:
            with opwire.Client(server.address, timeout=20) as client:
                for _ in range(300):
                    client.flip(X)
            server.process.terminate()
            assert server.process.wait(15) == 0
            messages = [json.loads(line)["message"] for line in server.log.splitlines()]
    assert 1 <= sum("Queue full" in message for message in messages) <= 5


def test_shutdown_does_not_wait_for_a_collector_that_is_known_to_be_down(monkeypatch):
    monkeypatch.setattr(otlp, "_CLOSE_SECONDS", 600)
    with socket.create_server(("127.0.0.1", 0)) as collector:
        variables = variables_for(f"http://127.0.0.1:{collector.getsockname()[1]}")
        with environment(**variables, OTEL_EXPORTER_OTLP_TIMEOUT="600"):
            with running() as server, opwire.Client(server.address) as client:
                client.flip(X)
            export, _ = collector.accept()
            with export:  # The server has ended, and the export still waits for its answer.
                export.setblocking(False)
                with pytest.raises(BlockingIOError):
                    list(iter(lambda: export.recv(MIB), b""))
    wait_until(lambda: "opwire-traces" not in [each.name for each in threading.enumerate()])


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": " "}, None),
        ({"OTEL_SDK_DISABLED": "TRUE"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "OTEL_TRACES_EXPORTER is zipkin; it must be otlp"),
        ({"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/json"}, "must be grpc or http/protobuf"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "0"}, "max_queue_size"),
    ],
)
def test_variables_that_leave_it_off(variables, caplog, given, warning):
    with environment(**variables | given):
        assert traces.start_traces() is None
    ours = [record.message for record in caplog.records if record.name == "opwire.server"]
    assert [warning in message for message in ours] == [True] * bool(warning)


def test_without_the_extra_the_log_names_it(variables, caplog, monkeypatch):
    monkeypatch.delitem(sys.modules, otlp.__name__)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    with environment(**variables):
        assert traces.start_traces() is None
    (record,) = (record for record in caplog.records if record.name == "opwire.server")
    assert (record.levelno, "opwire[otel]" in record.message) == (logging.WARNING, True)


@pytest.mark.parametrize(
    ("endpoint", "protocol"),
    [
        ("http://collector:4317", "grpc"),
        ("https://[::1]:4317/", "grpc"),
        ("collector:4317", "grpc"),
        ("http://collector:4318", "http/protobuf"),
        ("https://collector/otlp", "http/protobuf"),
    ],
)
def test_with_no_protocol_the_port_decides(endpoint, protocol, monkeypatch):
    monkeypatch.setattr(otlp, "OtlpTraces", lambda chosen: chosen)  # Nothing is sent anywhere.
    with environment(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=endpoint):
        assert traces.start_traces() == protocol


@pytest.mark.slow
def test_neither_side_imports_opentelemetry_unasked():
    script = """
import sys, opwire
from tests.support.servers import running
with running() as server, opwire.Client(server.address) as client:
    client.with_options(report=print).flip([1, 2])
assert not [name for name in sys.modules if name.startswith("opentelemetry")]
"""
    with environment():
        subprocess.run([sys.executable, "-c", script], env=child_environment(), check=True)
