"""The backward pass uploads its inputs again, whatever became of the replica that held them."""

import numpy as np
import pytest

import opwire
from tests.cluster.fleet import Fleet, X, pad
from tests.pytorch.support import assert_equal, chain, chain_gradients, conv_inputs, torch
from tests.support.servers import wait_until


@pytest.fixture(scope="module")
def fleet():
    # With leases so long, no renewal tells the client of a loss before its backward call does.
    with Fleet(2, "--lease", 3600, "--stall-limit", 600, "--drain-limit", 600) as started:
        yield started


def killed(replica, backward):
    replica.kill()
    return backward()


def restarted(replica, backward):
    replica.restart()
    return backward()


def draining(replica, backward):
    """An upload that is under way keeps the replica alive, but refusing, after SIGTERM."""
    results = []

    def refuses():
        try:
            pad(direct, tensor)
        except opwire.Unavailable:
            return True

    def meanwhile(done, total):
        if done < total and not results:
            replica.server.process.terminate()
            wait_until(refuses)
            results.append(backward())

    with opwire.Client(replica.address) as direct:
        tensor = direct.put(X)
        direct.with_options(progress=meanwhile).pad(np.ones(1 << 20, np.float32), [(0, 0)])
    replica.server.process.wait()
    return results[0]


@pytest.mark.slow
@pytest.mark.parametrize("fate", [killed, draining, restarted])
def test_backward_survives_the_replica_that_holds_its_inputs(fleet, fate):
    fleet.revive()
    inputs = conv_inputs()
    with opwire.Client(fleet.target) as client:
        expected = chain_gradients(client, inputs)
        loss = chain(client, inputs)
        holder = fleet.holder(client.put(X))
        actual = fate(holder, lambda: torch.autograd.grad(loss, list(inputs.values())))
    assert_equal(actual, expected)
