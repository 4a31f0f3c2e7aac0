import numpy as np
import pytest

import opwire
from tests.support.servers import running

PIXEL = np.ones((1, 1, 1, 1), np.float32)


def phantom(*shape, dtype=np.float32):
    """An array of any size that takes no memory here, and could never be uploaded."""
    return np.broadcast_to(np.zeros((), dtype), shape)


@pytest.fixture
def no_allocation(cpu_server, monkeypatch):
    def fail(*arguments, **keywords):
        raise AssertionError("allocated")

    monkeypatch.setattr(cpu_server.pipeline.engine.device, "allocate", fail)


@pytest.mark.usefixtures("no_allocation")
@pytest.mark.parametrize(
    "call",
    [
        lambda gpu: gpu.resize(PIXEL, (2**40, 2**40)),
        lambda gpu: gpu.resize(PIXEL, 2**20),
        lambda gpu: gpu.resize(PIXEL[:0], 2**62),
        lambda gpu: gpu.pad(PIXEL, [(2**63 - 1, 2**63 - 1)] * 4),
        lambda gpu: gpu.put(phantom(2**20, 2**20)),
    ],
)
def test_absurd_sizes_are_refused_before_any_allocation(client, call):
    with pytest.raises(opwire.ResourceExhausted, match="memory") as caught:
        call(client)
    assert caught.value.reason == "MEMORY_LIMIT"


@pytest.mark.usefixtures("no_allocation")
def test_absurd_work_is_refused(client):
    with pytest.raises(
        opwire.ResourceExhausted, match=r"batch_conv_bias needs [\d.]+e\+13 .* work"
    ):
        client.batch_conv_bias(phantom(1, 1, 4096, 4096), phantom(1, 1, 1, 2047, 2047))


def test_the_largest_real_calls_are_within_the_work_limit(client):
    graph = client.graph()
    x, weight, offset = phantom(8, 64, 720, 720), phantom(64, 64, 3, 3), phantom(8, 18, 720, 720)
    gradients = graph.deform_conv2d_backward_data(x, weight, offset, None, x, padding=1)
    assert graph.plan(gradients).work < client.info().limits["work"]


def test_the_memory_limit_counts_inputs_results_and_stored_tensors():
    x = np.ones(100 << 10, np.float32)
    with running(memory_limit="1MiB") as server, opwire.Client(server.address) as gpu:
        assert gpu.info().memory_limit == 1 << 20
        gpu.pad(x, [(0, 0)])
        with pytest.raises(opwire.ResourceExhausted, match=r"pad needs 1.172 MiB .* is 1 MiB"):
            gpu.pad(x, [(0, x.size)])
        with gpu.put(x) as stored:
            with pytest.raises(opwire.ResourceExhausted, match="remote tensors take 400 KiB"):
                gpu.pad(x, [(0, 0)])
            np.testing.assert_array_equal(gpu.pad(stored, [(0, 0)]), x)
        gpu.pad(x, [(0, 0)])


def test_chunked_operators_fit_their_workspace_to_a_small_server():
    x, offset = np.ones((8, 16, 64, 64), np.float32), np.zeros((8, 18, 62, 62), np.float32)
    with running(memory_limit="8MiB") as server, opwire.Client(server.address) as gpu:
        assert (gpu.deform_conv2d(x, np.ones((1, 16, 3, 3), np.float32), offset) == 144).all()


@pytest.mark.parametrize(
    ("extra", "text"), [(1, "1025 nodes; the limit is 1024"), (20_000, "bytes")]
)
def test_the_number_of_nodes_is_limited(client, extra, text):
    graph = client.graph()
    value = PIXEL
    for _ in range(client.info().limits["nodes"]):
        value = graph.pad(value, [(0, 0)] * 4)
    assert graph.run(value) == 1
    for _ in range(extra):
        value = graph.pad(value, [(0, 0)] * 4)
    with pytest.raises(opwire.ResourceExhausted, match=text):
        graph.run(value)


def test_the_number_of_stored_tensors_is_limited():
    limits = {"stored_tensors_per_tenant": 2}
    with running(limits=limits) as server, opwire.Client(server.address) as gpu:
        held = [gpu.put(PIXEL), gpu.put(PIXEL)]
        with pytest.raises(opwire.ResourceExhausted, match="the limit is 2"):
            gpu.put(PIXEL)
        held.pop()
        gpu.put(PIXEL)
