"""A slow call's log line lists its nodes."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire
from opwire_kernels.devices import host
from opwire_kernels.ops.images import files
from tests.inference.raw_client import RawClient
from tests.plugins import acme
from tests.support.images import file_of, picture
from tests.support.servers import ServerProcess, running, wait_until
from tests.tenancy.devices import Turnstile
from tests.tenancy.wire import Wire, grow, outcome
from tests.timing.ways import SLOW_SECONDS, three_nodes

SLOW_MS = SLOW_SECONDS * 1e3
X = np.ones(5, np.float32)


def test_it_names_the_slow_node(server, way, logged):
    with opwire.Client(way.address(server)) as client:
        three_nodes(client, way.x)
        graph = client.graph()
        (planned,) = graph.plan(graph.flip(way.x)).nodes
    line = logged(operator="graph", method=way.method)
    first, slow, last = nodes = line["nodes"]
    assert [node["operator"] for node in nodes] == ["flip", "acme.slow", "concat"]
    assert first["algorithm"] == planned.algorithm
    assert last["inputs"] == [f"float32[{way.length}]"] * 2
    assert last["outputs"] == [f"float32[{2 * way.length}]"]
    assert line["ms"] >= slow["ms"] >= slow["device_ms"] >= 0.9 * SLOW_MS
    assert min(first["device_ms"], last["device_ms"]) > 0
    assert sum(node["device_ms"] for node in nodes) == pytest.approx(line["device_ms"], abs=0.01)
    assert (line["transfer_ms"] > 0) == (way.length > 100)


def test_a_failed_call_shows_how_far_it_came(server, way, logged):
    with opwire.Client(way.address(server)) as client, pytest.raises(opwire.Internal) as caught:
        three_nodes(client, way.x, fails=True)
    _, slow, faulty, unreached = logged(call_id=caught.value.call_id)["nodes"]
    assert slow["device_ms"] >= 0.9 * SLOW_MS
    assert faulty["device_ms"] > 0
    assert (unreached["operator"], unreached["ms"], unreached["device_ms"]) == ("concat", 0, 0)


def test_a_cancelled_call_shows_the_node_that_was_running(server, logged):
    async def start_and_cancel():
        async with opwire.AsyncClient(server.address) as client:
            call = asyncio.ensure_future(client.call("acme.slow", X))
            assert await asyncio.to_thread(acme.started.wait, 30)
            await asyncio.sleep(SLOW_SECONDS)
            call.cancel()
            return await asyncio.to_thread(logged, code="CANCELLED")

    (node,) = asyncio.run(start_and_cancel())["nodes"]
    assert node["device_ms"] >= 0.9 * SLOW_MS


def test_the_inference_port_too(server, logged):
    with RawClient(server) as client:
        client.infer("acme.slow", x=X, seconds=SLOW_SECONDS)
    line = logged(method="ModelInfer")
    assert line["nodes"][0]["device_ms"] >= 0.9 * SLOW_MS
    assert line["transfer_ms"] > 0


def test_a_quick_call_has_no_nodes(logged):
    with running(slow_call=1000) as server, opwire.Client(server.address) as client:
        client.flip(X)
    assert "nodes" not in logged(operator="flip")


def test_a_long_graph_lists_its_slowest_nodes_in_order(server, logged):
    with opwire.Client(server.address) as client:
        graph, value = client.graph(), X
        for _ in range(100):
            value = graph.flip(value)
        graph.run(graph.call("acme.slow", value, seconds=SLOW_SECONDS))
    line = logged(operator="graph")
    numbers = [int(node["name"]) for node in line["nodes"]]
    assert (len(numbers), line["nodes_left_out"]) == (64, 37)
    assert numbers == sorted(numbers)
    assert line["nodes"][-1]["operator"] == "acme.slow"


def test_a_result_that_depends_on_the_data_has_its_real_length(server, logged):
    with opwire.Client(server.address) as client:
        graph = client.graph()
        graph.run(graph.call("acme.head", graph.call("acme.slow", X, seconds=SLOW_SECONDS), rows=2))
    assert logged(operator="graph")["nodes"][1]["outputs"] == ["float32[2]"]


def test_work_on_the_codec_pool_is_its_nodes_and_is_not_queueing(logged, monkeypatch):
    def slow_read(*arguments, read=files.read_header, **keywords):
        end = time.thread_time() + SLOW_SECONDS
        while time.thread_time() < end:
            pass
        return read(*arguments, **keywords)

    monkeypatch.setattr(files, "read_header", slow_read)
    monkeypatch.setattr(host, "usable_cores", lambda: 4)
    with running(slow_call=0) as server, opwire.Client(server.address) as client:
        graph = client.graph()
        graph.run(graph.flip(graph.decode_images([file_of(picture(8, 8))], 8)))
    line = logged(operator="graph")
    decode, _ = line["nodes"]
    assert decode["ms"] >= SLOW_MS
    assert decode["ms"] > decode["device_ms"] >= SLOW_MS / 4
    assert line["queue_ms"] <= line["ms"] - SLOW_MS


def test_a_wait_for_the_device_is_no_nodes_time(logged):
    with running(slow_call=0) as server, opwire.Client(server.address) as client:
        turnstile = Turnstile(server)
        with ThreadPoolExecutor() as pool:
            pool.submit(client.flip, X)
            wait_until(lambda: turnstile.lengths)
            pool.submit(client.concat, [X, X])
            wait_until(lambda: server.pipeline.launcher._queues)
            time.sleep(SLOW_SECONDS)
            turnstile.open.set()
    line = logged(operator="concat")
    assert line["queue_ms"] >= SLOW_MS
    assert line["nodes"][0]["ms"] <= line["ms"] - SLOW_MS


@pytest.mark.slow
def test_a_nodes_name_stays_short_text_in_a_real_log():
    request = grow(10)
    request.program.nodes[0].name = name = '"}\n\x1b[2J' + "n" * 10_000
    with ServerProcess("--slow-call", 0, quick=True) as server, Wire(server) as wire:
        assert outcome(wire.future("Execute", request)) == "OK"
        (line,) = wait_until(lambda: [line for line in server.records if "nodes" in line])
        assert server.log.replace("\n", "").isprintable()
    assert line["nodes"][0]["name"] == name[:128]
