import asyncio
import copy
import gc
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire
from opwire._transport import exchange
from tests.support.servers import child_environment, running, wait_until

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SAME = [(0, 0), (0, 0)]
LEASE_SECONDS = 2


@pytest.fixture
def server():
    with running(lease=LEASE_SECONDS) as started:
        yield started


@pytest.fixture
def gpu(server):
    with opwire.Client(server.address) as client:
        yield client


def used(server):
    with opwire.Client(server.address) as observer:
        return observer.info().memory_used


def test_a_remote_tensor_stands_in_for_its_array(any_client):
    source = X.copy()
    stored = any_client.put(source)
    source += 1
    assert (stored.shape, stored.dtype, stored.nbytes) == (X.shape, X.dtype, X.nbytes)
    np.testing.assert_array_equal(any_client.pad(stored, SAME), X)
    any_client.indexing_set_one_hot(stored, [0, 0], X[:, 2:], 1)
    stored.numpy()[:] = 0
    np.testing.assert_array_equal(stored.numpy(), X)


def test_free_gives_the_memory_back_at_once(server, gpu):
    stored = gpu.put(X)
    with gpu.put(X):
        assert used(server) == 2 * X.nbytes
    assert used(server) == X.nbytes
    stored.free()
    stored.free()
    assert used(server) == 0
    with pytest.raises(opwire.NotFound, match="pad: x is a remote tensor that was freed"):
        gpu.pad(stored, SAME)


def test_garbage_is_freed(server, gpu):
    cycle = [gpu.put(X)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    wait_until(lambda: used(server) == 0)


def test_dropped_tensors_never_fill_the_server():
    with running(memory_limit=2 * X.nbytes) as server, opwire.Client(server.address) as gpu:
        for _ in range(100):
            stored = gpu.put(X)
        np.testing.assert_array_equal(stored.numpy(), X)


def test_closing_the_client_frees_its_tensors(server, gpu):
    stored = gpu.with_options(timeout=60).put(X)
    gpu.close()
    assert used(server) == 0
    stored.free()
    with pytest.raises(opwire.NotFound, match="client was closed"):
        stored.numpy()


def test_a_tensor_keeps_its_dropped_client_alive_and_then_both_go():
    with running() as server:
        stored = opwire.Client(server.address).put(X)
        gc.collect()
        np.testing.assert_array_equal(stored.numpy(), X)
        del stored
        wait_until(lambda: not server.pipeline.ledger.accounts)


def test_an_idle_client_keeps_its_tensors_and_a_killed_one_loses_them(server, gpu):
    mine = gpu.put(X)
    script = (
        "import opwire; gpu = opwire.Client(); held = [gpu.put([1]) for _ in range(100)]; input()"
    )
    environment = child_environment(OPWIRE_ADDRESS=server.address)
    with subprocess.Popen(
        [sys.executable, "-c", script], env=environment, stdin=subprocess.PIPE
    ) as other:
        wait_until(lambda: used(server) == X.nbytes + 800)
        other.kill()
    wait_until(lambda: used(server) == X.nbytes)
    time.sleep(LEASE_SECONDS / 2)
    np.testing.assert_array_equal(mine.numpy(), X)


@pytest.mark.parametrize("how", ["free", "close"])
def test_a_tensor_freed_during_a_call_stays_valid_and_counted(server, gpu, monkeypatch, how):
    engine, started, may_finish = server.pipeline.engine, threading.Event(), threading.Event()
    queue = engine.queue
    monkeypatch.setattr(
        engine, "queue", lambda *call: (started.set(), may_finish.wait(), queue(*call))[2]
    )
    owner = opwire.Client(server.address)
    stored = owner.put(X)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(gpu.pad, stored, SAME)
        started.wait()
        stored.free() if how == "free" else owner.close()
        during = gpu.info()
        may_finish.set()
        np.testing.assert_array_equal(result.result(), X)
    assert during.memory_used == 2 * X.nbytes
    wait_until(lambda: used(server) == 0)


def test_a_tensor_freed_between_a_calls_attempts_stays_valid(gpu, monkeypatch):
    stored, streamed = gpu.put(np.ones(1 << 20)), exchange.streamed
    monkeypatch.setattr(exchange, "streamed", lambda *call: (stored.free(), streamed(*call))[1])
    assert stored.numpy().all()
    assert gpu.info().memory_used == 0


@pytest.mark.parametrize("size", [1, 1 << 20], ids=["unary", "streamed"])
@pytest.mark.parametrize("blocking", [True, False])
def test_failed_calls_leave_no_cycle_that_holds_a_tensor(server, gpu, size, blocking):
    def use(call):
        stored, index = gpu.put(np.ones((size, 2))), np.full(size, 9)
        call("pad", stored, SAME)
        try:
            call("indexing_one_hot", stored, index, 1)
        except opwire.InvalidArgument:
            return True

    async def awaited(name, *arguments):
        async with opwire.AsyncClient(server.address) as client:
            try:
                await getattr(client, name)(*arguments)
            except opwire.InvalidArgument:
                return False
            return True

    def call(name, *arguments):
        if blocking:
            getattr(gpu, name)(*arguments)
        elif not asyncio.run(awaited(name, *arguments)):
            raise opwire.InvalidArgument

    gc.disable()
    try:
        assert use(call)
        wait_until(lambda: gpu.info().memory_used == 0, seconds=10)
    finally:
        gc.enable()


def test_a_call_whose_reply_is_lost_leaks_nothing(gpu, monkeypatch):
    read_reply, losses = exchange.read_reply, [opwire.Unavailable("lost")]

    def lose_reply(*arguments):
        outcome = read_reply(*arguments)
        if losses:
            raise losses.pop()
        return outcome

    monkeypatch.setattr(exchange, "read_reply", lose_reply)
    with gpu.put(X) as stored:
        assert gpu.info().stored_tensors == 1
        np.testing.assert_array_equal(stored.numpy(), X)
    losses.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        gpu.put(X)
    assert gpu.info().memory_used == 0


def test_a_failed_graph_keeps_nothing(gpu):
    graph = gpu.graph()
    padded = graph.pad(X, SAME)
    with pytest.raises(opwire.InvalidArgument, match=r"node 1 \(indexing_one_hot\): index"):
        graph.run([opwire.keep(padded), graph.indexing_one_hot(padded, [0, 9], 1)])
    assert gpu.info().memory_used == 0


def test_two_handles_of_one_tensor_are_counted_once_and_freed_apart(gpu):
    first = gpu.put(X)
    second = gpu.graph().run(opwire.keep(first))
    assert gpu.info().memory_used == X.nbytes
    first.free()
    np.testing.assert_array_equal(second.numpy(), X)


def test_another_client_of_the_tenant_can_use_it(server, gpu):
    with opwire.Client(server.address) as other:
        np.testing.assert_array_equal(other.pad(gpu.put(X), SAME), X)


@pytest.mark.parametrize("misuse", [np.asarray, pickle.dumps, copy.deepcopy])
def test_misuse_comes_with_advice(client, misuse):
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        misuse(client.put(X))
