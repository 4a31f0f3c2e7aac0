"""On a GPU each node's time comes from events, and costs the host no wait."""

import numpy as np
import pytest

from opwire_server._frontend import rpc
from opwire_server._telemetry.nodes import timed_nodes
from tests.mock_cuda.test_waits import BORDER, X, counting
from tests.support.servers import wait_until


@pytest.fixture
def client(lab, whole_turns):
    lab.start(slow_call=0)
    return lab.client("ann")


@pytest.fixture
def calls(monkeypatch):
    ended = []
    monkeypatch.setattr(rpc, "log_calls", ended.extend)
    return ended


def launches_take(card, seconds):
    remaining = iter(seconds)
    card.kernel_seconds = lambda symbol, blocks: next(remaining)


def pads(client, count, x=X):
    graph = client.graph()
    for _ in range(count):
        x = graph.pad(x, BORDER)
    return graph.run(x)


def test_each_node_gets_its_own_time_from_one_wait(card, client, calls, either_order):
    seconds = [0.001, 0.004, 0.0005, 0.002]
    launches_take(card, seconds)
    with counting(card) as made:
        pads(client, 4)
    (call,) = wait_until(lambda: calls)
    assert [node.device_seconds for node in timed_nodes(call)] == pytest.approx(seconds, abs=1e-5)
    assert made["waits"] == 1


def test_a_node_costs_one_event_and_a_lone_small_one_none(card, client):
    events = []
    for count in (1, 1, 5):
        with counting(card) as made:
            pads(client, count)
        events.append(made["cudaEventRecord"])
        assert made["cudaEventElapsedTime"] == (1 if count == 1 else 1 + count)
    assert events[2] - events[1] == 4


def test_large_copies_are_no_nodes_time(card, client, calls):
    card.computes = False
    launches_take(card, [0.001])
    with counting(card) as made:
        pads(client, 1, np.ones((2, 3, 10_000), np.float32))
    (call,) = wait_until(lambda: calls)
    assert timed_nodes(call)[0].device_seconds == pytest.approx(0.001, abs=1e-7)
    assert call.device_seconds > 0.001 + 1e-6
    assert made["waits"] == 1
