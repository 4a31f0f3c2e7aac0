"""On a GPU each node's time comes from events, and costs the host no wait."""

import numpy as np
import pytest

from tests.mock_cuda.test_sharing import long_convolution, make_convolution_take
from tests.mock_cuda.test_waits import BORDER, X, counting


@pytest.fixture
def reports():
    return []


@pytest.fixture
def client(lab, whole_turns, reports):
    lab.start(slow_call=0)
    return lab.client("ann").with_options(report=reports.append)


def launches_take(card, seconds):
    remaining = iter(seconds)
    card.kernel_seconds = lambda symbol, blocks: next(remaining)


def pads(client, count, x=X):
    graph = client.graph()
    for _ in range(count):
        x = graph.pad(x, BORDER)
    return graph.run(x)


def test_each_node_gets_its_own_time_from_one_wait(card, client, reports, either_order):
    seconds = [0.001, 0.004, 0.0005, 0.002]
    launches_take(card, seconds)
    with counting(card) as made:
        pads(client, 4)
    assert [node.device_seconds for node in reports[0].nodes] == pytest.approx(seconds, abs=1e-5)
    assert made["waits"] == 1


def test_a_node_costs_one_event_and_a_lone_small_one_none(card, client):
    events = []
    for count in (1, 1, 5):
        with counting(card) as made:
            pads(client, count)
        events.append(made["cudaEventRecord"])
        assert made["cudaEventElapsedTime"] == (1 if count == 1 else 1 + count)
    assert events[2] - events[1] == 4


def test_large_copies_are_no_nodes_time(card, client, reports):
    card.computes = False
    launches_take(card, [0.001])
    with counting(card) as made:
        pads(client, 1, np.ones((2, 3, 10_000), np.float32))
    assert reports[0].nodes[0].device_seconds == pytest.approx(0.001, abs=1e-7)
    assert reports[0].device_seconds > 0.001 + 1e-6
    assert made["waits"] == 1


@pytest.mark.parametrize("length", [4, 1 << 20], ids=["held stream", "streamed"])
def test_a_report_adds_no_call_into_cuda(card, client, length):
    card.computes = False
    x, counts = np.ones((2, 3, length), np.float32), []
    for each in client, client, client.with_options(report=None):
        with counting(card) as made:
            pads(each, 3, x)
        counts.append([made[name] for name in ("waits", "cudaEventRecord", "cuLaunchKernel")])
    assert counts[1] == counts[2]
    assert counts[1][0] == 1


def test_a_node_that_spans_turns_gets_all_of_them_and_no_wait_is_added(card, lab, client, reports):
    card.computes = False
    make_convolution_take(card, lab, 0.5)
    with counting(card) as made:
        long_convolution(client)
    seconds = {node.operator: node.device_seconds for node in reports[-1].nodes}
    assert seconds.pop("batch_conv_bias") == pytest.approx(0.5, rel=0.01)
    assert max(seconds.values()) < 0.01
    assert 10 < made["waits"] <= lab.ledger.accounts["ann"].turns
