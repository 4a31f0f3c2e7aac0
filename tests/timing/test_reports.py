"""`with_options(report=...)`"""

import asyncio
import dataclasses
import pickle
import threading

import numpy as np
import pytest

import opwire
from opwire._transport import exchange
from opwire._wire import messages
from tests.plugins import acme
from tests.support.images import file_of, picture
from tests.support.servers import running
from tests.tenancy.wire import Wire, grow
from tests.timing.ways import SLOW_SECONDS, three_nodes

X = np.ones(5, np.float32)


@pytest.fixture
def reports():
    return []


@pytest.fixture
def client(server, reports):
    with opwire.Client(server.address) as connected:
        yield connected.with_options(report=reports.append)


@pytest.fixture(params=["Client", "AsyncClient"])
def run(request, server, way, reports):
    """Runs `job(client)` on either client, which reports, in each way."""

    def blocking(job):
        with opwire.Client(way.address(server)) as client:
            return job(client.with_options(report=reports.append))

    async def awaited(job):
        async with opwire.AsyncClient(way.address(server)) as client:
            return await job(client.with_options(report=reports.append))

    return blocking if request.param == "Client" else lambda job: asyncio.run(awaited(job))


def test_it_agrees_with_the_log(run, way, reports, logged):
    result = run(lambda client: three_nodes(client, way.x))
    (report,) = reports
    line = logged(call_id=report.call_id)
    assert line["method"] == way.method
    assert (report.sent_bytes, report.received_bytes) == (way.x.nbytes, result.nbytes)
    assert report.device_seconds * 1e3 == pytest.approx(line["device_ms"], abs=1e-3)
    assert report.queue_seconds * 1e3 == pytest.approx(line["queue_ms"], abs=1e-3)
    assert report.transfer_seconds > 0
    assert report.queue_seconds + report.transfer_seconds + report.device_seconds <= report.seconds
    assert [node.operator for node in report.nodes] == ["flip", "acme.slow", "concat"]
    assert report.nodes[1].device_seconds >= 0.9 * SLOW_SECONDS
    assert (report.nodes[2].outputs[0].shape, report.nodes[2].outputs[0].dtype) == (
        result.shape,
        result.dtype,
    )
    for node, in_log in zip(report.nodes, line["nodes"], strict=True):
        assert (node.name, node.algorithm) == (in_log["name"], in_log["algorithm"])
        assert node.device_seconds * 1e3 == pytest.approx(in_log["device_ms"], abs=1e-3)


def test_a_failed_call_has_one(run, way, reports, logged):
    with pytest.raises(opwire.Internal) as caught:
        run(lambda client: three_nodes(client, way.x, fails=True))
    (report,) = reports
    assert report.call_id == caught.value.call_id
    assert logged(call_id=report.call_id)["method"] == way.method
    _, slow, faulty, unreached = (node.device_seconds for node in report.nodes)
    assert (slow >= 0.9 * SLOW_SECONDS, faulty > 0, unreached) == (True, True, 0)
    assert (report.sent_bytes, report.received_bytes) == (way.x.nbytes, 0)
    assert pickle.loads(pickle.dumps(caught.value)).call_id == report.call_id


def test_single_operators_have_one_each_also_when_repeated(run, way, reports):
    for _ in range(2):
        run(lambda client: client.flip(way.x))
    first, second = reports
    assert first.call_id != second.call_id
    assert [node.operator for node in first.nodes + second.nodes] == ["flip"] * 2


def test_a_call_that_is_refused_before_its_plan(run, way, reports):
    with pytest.raises(opwire.InvalidArgument) as caught:
        run(lambda client: client.flip(way.x, axis=3))
    (report,) = reports
    assert (report.call_id, report.nodes) == (caught.value.call_id, ())
    assert report.call_id


def test_a_call_that_never_leaves_the_client(client, reports):
    with pytest.raises(opwire.InvalidArgument, match="complex"):
        client.flip(np.ones(2, complex))
    (report,) = reports
    assert dataclasses.replace(report, seconds=0) == opwire.Report("", 0, 0, 0, 0, 0, 0, ())
    assert "no times from a server" in str(report)


def test_a_timeout_and_a_cancelled_task(server, client, reports):
    async def cancelled():
        async with opwire.AsyncClient(server.address) as other, asyncio.timeout(SLOW_SECONDS):
            await other.with_options(report=reports.append).call("acme.slow", X)

    with pytest.raises(opwire.DeadlineExceeded):
        client.with_options(timeout=SLOW_SECONDS).call("acme.slow", X)
    with pytest.raises(TimeoutError):
        asyncio.run(cancelled())
    acme.let_go.set()
    assert [report.seconds >= 0.9 * SLOW_SECONDS for report in reports] == [True, True]


def test_a_retried_call_has_one_report_of_its_last_attempt(client, reports, logged, monkeypatch):
    read_reply, losses = exchange.read_reply, [opwire.Unavailable("lost")] * 2

    def lose_reply(reply):
        if losses:
            raise losses.pop()
        return read_reply(reply)

    monkeypatch.setattr(exchange, "read_reply", lose_reply)
    client.flip(X)
    (report,) = reports
    assert report.call_id != logged(operator="flip")["call_id"]
    shortest_pause = 0.025
    assert report.transfer_seconds <= report.seconds - shortest_pause


def test_remote_tensors_report_their_transfers_and_info_and_plan_nothing(client, reports):
    with client.put(X) as remote:
        graph = client.graph()
        graph.plan(graph.flip(remote))
        client.info()
        client.flip(remote)
        remote.numpy()
    moved = [(report.sent_bytes, report.received_bytes, len(report.nodes)) for report in reports]
    assert moved == [(20, 0, 0), (0, 20, 1), (0, 20, 0)]


def test_image_nodes(client, reports):
    graph = client.graph()
    (file,) = graph.run(graph.encode_images(graph.decode_images([file_of(picture(8, 8))], 8)))
    decode, encode = reports[0].nodes
    assert min(decode.device_seconds, encode.device_seconds) > 0
    assert encode.outputs[0].shape == (len(file),)


@pytest.mark.parametrize("length", [5, 1 << 20], ids=["held stream", "streamed"])
def test_the_longest_graph(client, reports, length):
    graph = client.graph()
    value = graph.flip(np.ones(length, np.float32))[:5]
    for _ in range(1022):
        value = graph.flip(value)
    graph.run(value)
    assert len(reports[0].nodes) == 1024


def test_a_trailer_has_room_for_the_slowest_nodes_of_a_long_graph(client, reports):
    graph = client.graph()
    value = graph.flip(np.ones(1 << 20, np.float32))[:5]
    for _ in range(300):
        value = graph.flip(value)
    value = graph.call("acme.slow", value, seconds=SLOW_SECONDS)
    with pytest.raises(opwire.Internal, match="KeyError"):
        graph.run(graph.call("acme.faulty", value, how="raise"))
    operators = [node.operator for node in reports[0].nodes]
    assert "acme.slow" in operators
    assert 15 <= len(operators) <= 40


def test_it_is_frozen_and_prints_as_a_table(client, reports):
    three_nodes(client, X)
    (report,) = reports
    summary, heading, *rows = str(report).splitlines()
    assert summary.startswith(f"call {report.call_id}: ")
    assert [row.split()[1:3] for row in rows[1:]] == [
        ["acme.slow", "float32[5]"],
        ["concat", "float32[10]"],
    ]
    assert rows[2].index("float32") == heading.index("outputs")
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.seconds = 0


def test_the_function_runs_on_the_callers_thread_and_may_raise_or_call(client):
    def function(report):
        client.flip(X)
        raise LookupError(threading.get_ident())

    for x in X, np.ones(1 << 20, np.float32):
        with pytest.raises(LookupError, match=str(threading.get_ident())):
            client.with_options(report=function).flip(x)


def test_what_is_no_plain_function_is_refused(client, reports):
    async def coroutine(report):
        pass

    for value in (True, reports, coroutine):
        with pytest.raises(opwire.InvalidArgument, match=r"report is .*such as print"):
            client.with_options(report=value)
    client.with_options(report=None).flip(X)
    assert not reports


def test_a_stock_client_gets_one_only_if_it_asks():
    with running() as server, Wire(server) as wire:
        plain = messages.ExecuteResponse.FromString(wire.future("Execute", grow(9)).result())
        wire.metadata.append(("opwire-report", "1"))
        asked = messages.ExecuteResponse.FromString(wire.future("Execute", grow(9)).result())
    assert not plain.HasField("report")
    assert (asked.report.result_bytes, asked.report.nodes[0].operator) == (9, "pad")
