"""Calls through shared memory give what they give over TCP."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import opwire
from opwire import _program
from opwire._transport import exchange, regions
from tests.local.regions import echo_through, noise
from tests.plugins import acme
from tests.support.servers import running, wait_until
from tests.support.sockets import socket_path
from tests.tenancy.team import token
from tests.tenancy.wire import MIB

X = np.random.default_rng(0).random((2, 3, 120, 101), np.float32)
INDEX = np.random.default_rng(1).integers(3, size=(2, 120, 101), dtype=np.int32)
WIDTHS = [(0, 0), (0, 1), (2, 0), (1, 3)]


def mixed_graph(client):
    """Its values are read in place, copied, kept, returned twice and returned as they came."""
    g = client.graph()
    padded = g.pad(X, WIDTHS)
    picked = g.indexing_one_hot(g.cast(X, "float16"), INDEX, 1)
    kept = g.pad(padded, WIDTHS)
    *arrays, remote = g.run([padded, picked, padded, INDEX, np.zeros((0, 3)), opwire.keep(kept)])
    echo_through(client, noise(2 * MIB))  # Overwrites the region.
    with remote:
        return [*arrays, remote.numpy()]


def stored(client):
    with client.put(X) as remote:
        echo_through(client, noise(2 * MIB))
        return [remote.numpy(), client.pad(remote, WIDTHS)]


JOBS = {
    "in place": lambda c: [c.pad(X, WIDTHS, mode="reflect")],
    "copied": lambda c: [c.indexing_one_hot(X, INDEX, 1)],
    "copied in several chunks": lambda c: [c.put(noise(9 * MIB + 1)).numpy()],
    "reference": lambda c: [c.with_options(algorithm={"pad": "naive"}).pad(X, WIDTHS)],
    "strided, big-endian": lambda c: [c.pad(X.astype(">f8").transpose(0, 1, 3, 2), WIDTHS)],
    "bfloat16": lambda c: [c.pad(X.astype(ml_dtypes.bfloat16), WIDTHS)],
    "a scalar beside": lambda c: c.graph().run([X, np.float32(2), np.bool_(True)]),
    "small in, large out": lambda c: [c.pad([7], [(0, 100_000)])],
    "graph": mixed_graph,
    "remote tensors": stored,
}


@pytest.fixture(scope="module", params=["cpu", "emulated"])
def both_ways(request):
    plugins = acme.__name__ if request.param == "cpu" else ()
    with (
        socket_path() as path,
        running(request.param, local_socket=path, plugins=plugins) as server,
        opwire.Client(server.address) as over_tcp,
        opwire.Client(f"unix:{path}") as local,
    ):
        yield over_tcp, local


@pytest.fixture
def no_other_way(monkeypatch):
    """Once called, a call fails unless it goes through a region."""

    def refuse(*arguments):
        raise AssertionError("the tensors went through the socket")

    return lambda: [monkeypatch.setattr(exchange, way, refuse) for way in ("pack", "streamed")]


@pytest.mark.parametrize("job", JOBS)
def test_results_equal_those_over_tcp(both_ways, no_other_way, job):
    over_tcp, local = both_ways
    expected = JOBS[job](over_tcp)
    no_other_way()
    for result, wanted in zip(JOBS[job](local), expected, strict=True):
        assert (type(result), result.dtype) == (np.ndarray, wanted.dtype)
        assert result.flags.writeable
        assert result.flags.owndata
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("both_ways", ["cpu"], indirect=True)
def test_results_whose_size_only_the_server_knows(both_ways, no_other_way):
    no_other_way()
    reports = []
    client = both_ways[1].with_options(progress=lambda *report: reports.append(report))
    flat = X.reshape(-1)
    kept, count = client.call("acme.above", flat, least=0.5, outputs=2)
    np.testing.assert_array_equal(kept, flat[flat >= 0.5])
    assert count == len(kept)
    assert reports[-1] == (flat.nbytes + kept.nbytes + 8,) * 2


def test_one_region_serves_call_after_call_and_held_results_stay(start):
    lab = start()
    ann = lab.client("ann")
    views = [echo_through(ann, noise(MIB + seed, seed))[5:] for seed in range(10)]
    assert (lab.host_memory.regions, lab.ledger.accounts["ann"].shared) == (1, 4 * MIB)
    ann.close()
    lab.wait_for("ann", regions=0, shared=0)
    for seed, view in enumerate(views):
        np.testing.assert_array_equal(view, noise(MIB + seed, seed)[5:])
    lab.assert_nothing_held()


def test_small_calls_need_no_region(start):
    lab = start()
    assert lab.client("ann").pad([1], [(1, 0)]).tolist() == [0, 1]
    assert lab.host_memory.regions == 0


def test_threads_and_tasks_get_their_own_results(start):
    lab = start()
    ann = lab.client("ann")
    arrays = [noise(MIB, seed) for seed in range(24)]

    async def in_tasks():
        async with opwire.AsyncClient(lab.server.address, token("bob")) as bob:
            results = await asyncio.gather(*(echo_through(bob, array) for array in arrays))
            assert lab.ledger.accounts["bob"].regions > 0
            return results

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(echo_through, [ann] * 24, arrays)), arrays)
    assert 1 <= lab.ledger.accounts["ann"].regions <= 4
    np.testing.assert_array_equal(asyncio.run(in_tasks()), arrays)


def test_a_refused_call_keeps_its_region_and_says_why(start):
    lab = start()
    ann = lab.client("ann")
    for _ in range(2):  # The second finds a region at hand, and takes the quick path.
        with pytest.raises(opwire.InvalidArgument, match="index"):
            ann.indexing_one_hot(X, INDEX + 1, 1)
    assert lab.host_memory.regions == 1
    with pytest.raises(opwire.ResourceExhausted, match="memory"):
        ann.pad([1], [(0, 1 << 40)])


def test_a_call_that_timed_out_cannot_write_into_a_later_one(start):
    lab = start()
    ann = lab.client("ann")
    echo_through(ann, noise(MIB))
    turnstile = lab.turnstile()
    with pytest.raises(opwire.DeadlineExceeded):
        ann.with_options(timeout=0.5).pad(noise(10), [(0, 2 * MIB)])
    assert turnstile.lengths
    later = lab.pool.submit(echo_through, ann, noise(MIB, 1))
    lab.wait_for("ann", regions=2)  # The first is counted until the server has left it alone.
    turnstile.open.set()
    np.testing.assert_array_equal(later.result(), noise(MIB, 1))
    lab.wait_for("ann", regions=1)


def test_closing_the_client_does_not_erase_results_that_are_being_read(start):
    lab = start()
    ann, array = lab.client("ann"), noise(6 * MIB)

    def close_once_results_come(done, total):
        if done > array.size:
            ann.close()

    result = echo_through(ann.with_options(progress=close_once_results_come), array)
    np.testing.assert_array_equal(result, array)
    lab.wait_for("ann", regions=0)


def test_results_that_were_erased_during_a_long_pause_are_computed_again(start):
    lab = start(lease=0.5)
    array, paused = noise(6 * MIB), threading.Event()

    def pause_once_results_come(done, total):
        if done > array.size and not paused.is_set():
            paused.set()
            wait_until(lambda: lab.host_memory.regions == 0)

    ann = lab.client("ann").with_options(progress=pause_once_results_come)
    np.testing.assert_array_equal(echo_through(ann, array), array)
    assert paused.is_set()


def test_so_are_those_of_a_task_whose_event_loop_was_blocked(start):
    lab = start(lease=0.5)
    array = noise(100_000)

    async def block_during_a_call():
        async with opwire.AsyncClient(lab.server.address, token("ann")) as ann:
            await echo_through(ann, array)
            call = asyncio.ensure_future(echo_through(ann, array))
            await asyncio.sleep(0)
            wait_until(lambda: lab.host_memory.regions == 0)
            return await call

    np.testing.assert_array_equal(asyncio.run(block_during_a_call()), array)


def test_a_wrong_count_of_the_results_costs_only_time(start, monkeypatch):
    monkeypatch.setattr(_program, "result_bytes", lambda program: 0)
    ann, array = start().client("ann"), noise(MIB + 7)
    for _ in range(2):
        np.testing.assert_array_equal(ann.pad(array, [(0, 4 * MIB)])[: array.size], array)


@pytest.mark.parametrize(
    ("operator", "argument"), [("broadcast_to", (-1, 2048)), ("pad", [(0, 0), (0, -5 * MIB)])]
)
def test_a_negative_length_gets_the_servers_error(start, operator, argument):
    just_over_a_region = np.zeros((1, 4 * MIB + 64), np.uint8)
    with pytest.raises(opwire.InvalidArgument, match=operator):
        getattr(start().client("ann"), operator)(just_over_a_region, argument)


def test_a_call_that_runs_out_of_time_does_not_turn_sharing_off(start, no_other_way, monkeypatch):
    ann, array = start().client("ann"), noise(MIB)
    ann.info()

    def too_late(connection):
        time.sleep(connection.gettimeout())
        raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(regions, "_receive_descriptor", too_late)
        with pytest.raises(opwire.DeadlineExceeded):
            echo_through(ann.with_options(timeout=0.5), array)
    no_other_way()
    np.testing.assert_array_equal(echo_through(ann, array), array)


def test_an_idle_region_is_taken_back_and_the_client_opens_another(start, no_other_way):
    lab = start(lease=0.5)
    no_other_way()
    ann = lab.client("ann")
    for seed in range(2):
        np.testing.assert_array_equal(echo_through(ann, noise(MIB, seed)), noise(MIB, seed))
        lab.wait_for("ann", regions=0, shared=0)


def test_past_its_share_a_tenant_goes_on_without_and_others_still_share(start):
    lab = start(shared_memory_limit="16MiB")
    ann, bob, array = lab.client("ann"), lab.client("bob"), noise(5 * MIB)
    np.testing.assert_array_equal(echo_through(ann, array), array)
    assert lab.host_memory.regions == 0
    echo_through(ann, noise(4 * MIB))
    echo_through(bob, noise(4 * MIB))
    assert [lab.ledger.accounts[name].shared for name in ("ann", "bob")] == [8 * MIB] * 2
