"""How often the host waits for the device, and how often it launches, in calls through a server."""

import contextlib
import itertools

import numpy as np
import pytest

import opwire
from opwire_kernels.tensors import spec
from tests.support.servers import wait_until
from tests.tenancy.wire import MIB, grow, outcome

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
BORDER = [(0, 0), (0, 0), (1, 0)]


@pytest.fixture
def client(lab, whole_turns):
    lab.start()
    return lab.client("ann")


@contextlib.contextmanager
def counting(card):
    """Yields a Counter, which has the calls into CUDA once the block is over."""
    before, made = card.counts.copy(), type(card.counts)()
    yield made
    made.update(card.counts - before)


def ten_operators(client, index):
    graph, value = client.graph(), X
    for _ in range(4):
        value = graph.pad(value, BORDER)
    # The index is a value of the graph, so it is gone before anyone looks for an error.
    value = graph.indexing_one_hot(value, graph.pad(index, [(0, 0), (7, 0)]), axis=1)
    for _ in range(4):
        value = graph.pad(value, BORDER)
    assert len(graph.plan(value).nodes) == 10
    return graph.run(value)


def test_a_small_pad_waits_once(card, client, either_order):
    with counting(card) as made:
        np.testing.assert_array_equal(client.pad(X, BORDER), np.pad(X, BORDER))
    assert (made["waits"], made["cuLaunchKernel"]) == (1, 1)


def test_a_graph_of_ten_waits_once(card, client, either_order):
    with counting(card) as made:
        result = ten_operators(client, np.int64([[2], [1]]))
    expected = np.pad(X[:, :1], [(0, 0), (0, 0), (8, 0)])
    expected[:, 0, -1] = X[0, 2, -1], X[1, 1, -1]
    np.testing.assert_array_equal(result, expected)
    assert (made["waits"], made["cuLaunchKernel"]) == (1, 10)


@pytest.mark.parametrize("bad", [3, -1, 2**63 - 1, -(2**63), 0x1234_5678_9ABC_DEF0])
def test_a_bad_index_fails_its_own_call_among_others_that_are_queued(card, lab, client, bad):
    card.running.clear()
    calls = []
    for index in ([[2], [1]], [[bad], [5]], [[0], [0]]):
        calls.append(lab.pool.submit(ten_operators, client, np.int64(index)))
        wait_until(lambda: len(card.launches) == 10 * len(calls))
    card.running.set()
    with pytest.raises(opwire.InvalidArgument, match=rf"one_hot.*index\[0, 7\] is {bad};"):
        calls[1].result()
    assert calls[0].result()[0, 0, -1] == X[0, 2, -1]
    assert calls[2].result()[0, 0, -1] == X[0, 0, -1]
    assert card.counts["waits"] <= 3


def test_a_call_with_a_bad_index_keeps_nothing(lab, client):
    graph = client.graph()
    with pytest.raises(opwire.InvalidArgument, match="is 3;"):
        graph.run(opwire.keep(graph.indexing_one_hot(X, np.full((2, 4), 3), axis=1)))
    assert client.info().memory_used == 0


@pytest.mark.parametrize(("size", "waits"), [(24 * MIB, 1), (32 * MIB, 1), (34 * MIB, 3)])
def test_chunks_wait_only_when_a_ring_is_full(card, client, size, waits):
    x = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    for _ in range(2):
        with counting(card) as made:
            assert np.array_equal(client.pad(x, [(0, 0)]), x)
        assert made["waits"] == waits  # One is for the call itself.


def start_download(gpu, size):
    return gpu.download([gpu.allocate(spec(size, np.uint8))], 2 * MIB)


@pytest.mark.parametrize(
    ("sizes", "waits"),
    [([64 * MIB], 2), ([32 * MIB, 1000], 2), ([64 * MIB] * 2, 7), ([64 * MIB] * 3, 19)],
)
def test_downloads_side_by_side_copy_each_chunk_once(card, gpu, sizes, waits):
    with counting(card) as made:
        downloads = [start_download(gpu, size) for size in sizes]
        rounds = itertools.zip_longest(*reversed(downloads))
        chunks = sum(chunk is not None for chunks in rounds for chunk in chunks)
    assert made["cudaMemcpyAsync"] == chunks == sum(-(-size // (2 * MIB)) for size in sizes)
    assert made["waits"] <= waits


def test_a_stalled_reader_holds_one_batch_and_leaves_others_their_share(card, gpu):
    with counting(card) as made:
        stalled = start_download(gpu, 128 * MIB)
        assert len(list(start_download(gpu, 128 * MIB))) == 64
    assert made["cudaMemcpyAsync"] == 16 + 64
    assert made["waits"] <= 1 + 64 // 8
    with counting(card) as made:
        assert len(list(stalled)) == 64
    assert (made["cudaMemcpyAsync"], made["waits"]) == (48, 3)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_repeated_resize_is_one_launch(card, client, mode):
    first = client.resize(X[None], (5, 7), mode=mode)
    with counting(card) as made:
        np.testing.assert_array_equal(client.resize(X[None], (5, 7), mode=mode), first)
    assert (made["waits"], made["cuLaunchKernel"], made["cudaMalloc"]) == (1, 1, 0)


def test_the_next_call_is_queued_while_the_last_one_runs(card, lab, client):
    card.running.clear()
    first = lab.wire("ann").future("Execute", grow(100))
    wait_until(lambda: card.counts["waits"])
    second = lab.wire("bob").future("Execute", grow(200))
    wait_until(lambda: len(card.launches) == 2)
    assert not first.done()
    card.running.set()
    assert outcome(first) == outcome(second) == "OK"
