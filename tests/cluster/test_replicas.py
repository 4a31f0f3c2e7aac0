"""Three server processes behind an `ipv4:` target, some of which die."""

import contextlib
import functools
import signal

import numpy as np
import pytest

import opwire
from tests.cluster.fleet import Awaited, Fleet, X, load, pad, wait_for_calls
from tests.support.servers import wait_until

LARGE = np.ones((1, 1 << 20), np.float32)  # Too much for one message.


@pytest.fixture(scope="module")
def started():
    # With leases so long, no renewal tells a client of a restart before its next call does.
    with Fleet(3, "--lease", 3600) as fleet:
        yield fleet


@pytest.fixture
def fleet(started):
    started.revive()
    return started


@pytest.fixture
def clients(fleet):
    """One of each kind, for tests that would be slow to run twice."""
    with (
        opwire.Client(fleet.target) as blocking,
        contextlib.closing(Awaited(fleet.target)) as other,
    ):
        yield blocking, other


@contextlib.contextmanager
def stateless_load(clients):
    """Small calls, streamed ones, and ones that keep a result."""

    def keep(client):
        assert client.put(X).shape == X.shape

    def streamed(client):
        assert client.pad(LARGE, [(0, 0), (0, 1)]).sum() == LARGE.size

    small = [functools.partial(call, client) for client in clients for call in (pad, keep)]
    large = [functools.partial(streamed, client) for client in clients]
    with load(small, pause=0.1), load(large, pause=1):
        yield


@pytest.mark.slow
def test_calls_spread_evenly(fleet, connect):
    client = connect(fleet.target)
    wait_for_calls(fleet.replicas, lambda: pad(client))
    assert all(40 <= calls <= 60 for calls in fleet.spread(client, 150))


def test_calls_follow_their_tensors(fleet, connect):
    client = connect(fleet.target)
    tensors = [client.put(X) for _ in range(6)]
    (holder,) = set(map(fleet.holder, tensors))
    calls = fleet.spread(client, 9, tensors[0])
    assert calls[fleet.replicas.index(holder)] == 9
    assert client.info().memory_used == 6 * X.nbytes


def test_a_kept_result_stays_beside_its_inputs(fleet, clients):
    for replica in fleet.replicas:
        with opwire.Client(f"ipv4:{replica.address}") as owner:
            graph = clients[0].graph()
            kept = graph.run(opwire.keep(graph.pad(owner.put(X), [(0, 0), (0, 0)])))
        assert fleet.holder(kept) is replica
        np.testing.assert_array_equal(kept.numpy(), X)


def test_tensors_of_two_replicas_cannot_meet(fleet, connect):
    first, second = (connect(f"ipv4:{replica.address}") for replica in fleet.replicas[:2])
    x, index = first.put(X), second.put(np.zeros(2, np.int32))
    with pytest.raises(opwire.NotFound, match="on different replicas") as caught:
        connect(fleet.target).indexing_one_hot(x, index, 1)
    assert all(replica.address in str(caught.value) for replica in fleet.replicas[:2])


@pytest.mark.slow
def test_killing_a_replica_under_load_fails_no_stateless_call(fleet, clients):
    tensor = clients[0].put(X)
    victim = fleet.holder(tensor)
    survivors = [replica for replica in fleet.replicas if replica is not victim]
    with stateless_load(clients):
        wait_for_calls(fleet.replicas)
        victim.kill()
        for _ in range(5):
            wait_for_calls(survivors)
    for client in clients:
        with pytest.raises(opwire.Unavailable, match=f"{victim.address} is the --advertise"):
            pad(client, tensor)
        pad(client, client.put(X))
    victim.restart()
    for client in clients:
        with pytest.raises(opwire.NotFound, match="the server may have restarted"):
            pad(client, tensor)


@pytest.mark.slow
def test_restarting_each_in_turn_fails_no_stateless_call(fleet, clients):
    with opwire.Client(fleet.target) as idle:
        # It holds a lease on every replica, and sleeps through their restarts.
        for replica in fleet.replicas:
            with opwire.Client(f"ipv4:{replica.address}") as owner:
                idle.graph().run(opwire.keep(owner.put(X)))
        with stateless_load(clients):
            for replica in fleet.replicas:
                replica.restart()
                wait_for_calls([replica])
        pad(idle, idle.put(X))


def test_a_draining_replica_gets_no_calls_and_its_tensors_fail_at_once(fleet, clients):
    def hold_up_the_drain(done, total):
        if done < total and not failures:
            leaving.server.process.terminate()
            wait_until(refused)
            pad(client, client.put(X))
            spread.extend(fleet.spread(client, 12))

    def refused():
        try:
            pad(client, tensor)
        except opwire.Unavailable as error:
            failures.append(error)
        return failures

    client, failures, spread = clients[0], [], []
    tensor = client.put(X)
    leaving = fleet.holder(tensor)
    with opwire.Client(leaving.address) as slow:
        slow.with_options(progress=hold_up_the_drain).pad(LARGE, [(0, 0), (0, 0)])
    assert failures[0].reason == "NOT_READY"
    assert spread[fleet.replicas.index(leaving)] == 0
    assert leaving.server.process.wait() == 0


@pytest.mark.slow
def test_calls_get_past_a_frozen_replica(fleet, clients):
    """As when a node drops off the network: nothing is closed, so only keepalive can tell."""
    for client in clients:
        wait_for_calls(fleet.replicas, functools.partial(pad, client))
    tensor = clients[0].put(X)
    frozen = fleet.holder(tensor)
    frozen.server.process.send_signal(signal.SIGSTOP)
    try:
        with (
            load([functools.partial(pad, client) for client in clients], pause=0.5),
            pytest.raises(opwire.Unavailable, match=frozen.address),
        ):
            pad(clients[0], tensor)
    finally:
        frozen.kill()
