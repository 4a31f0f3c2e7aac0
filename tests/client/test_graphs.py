import random

import numpy as np
import pytest

import opwire
from opwire_kernels.operators import sample
from opwire_kernels.tensors import FLOAT32
from opwire_kernels.tolerance import EXACT
from tests.support.servers import running, wait_until

X = sample((2, 4, 6, 8), FLOAT32)
SAME = [(0, 0)] * 4


def random_steps(draw, shape):
    """Operators that take an NCHW float32 value of `shape`, and give one."""
    batch, channels, height, width = shape
    size = draw.randint(2, 12), draw.randint(2, 12)
    mode = draw.choice(["nearest", "linear", "cubic", "area"])
    border = [(0, 0), (0, 0), (1, 0), (draw.randint(0, 1), 1)]
    weight = sample((channels, channels, 3, 3), FLOAT32) / 6
    offset = sample((batch, 18, height, width), FLOAT32)
    index = np.full((batch, height, width), draw.randrange(channels))
    filters = sample((batch, channels, channels, 1, 1), FLOAT32)
    return [
        lambda gpu, x: gpu.resize(x, size, mode=mode),
        lambda gpu, x: gpu.resize_backward(x, size, mode=mode),
        lambda gpu, x: gpu.pad(x, border, mode="reflect"),
        lambda gpu, x: gpu.pad_backward(gpu.pad(x, border), border, mode="replicate"),
        lambda gpu, x: gpu.cast(gpu.cast(x, "int8", scale=20), "float32", scale=0.05),
        lambda gpu, x: gpu.relayout(gpu.relayout(x, "NCHW", "NCHW4"), "NCHW4", "NCHW"),
        lambda gpu, x: gpu.deform_conv2d(x, weight, offset, padding=1),
        lambda gpu, x: gpu.deform_conv2d_backward_data(x, weight, offset, None, x, padding=1)[0],
        lambda gpu, x: gpu.indexing_set_one_hot(x, index, gpu.indexing_one_hot(x, 0 * index, 1), 1),
        lambda gpu, x: gpu.batch_conv_bias(x, filters, z=x, activation="relu"),
    ]


@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_equals_its_calls_made_one_by_one(any_client, seed):
    draw = random.Random(seed)
    gpu = any_client.with_options(deterministic=True)
    graph = gpu.graph()
    pairs = [(X, X), (X[::-1], gpu.put(X[::-1]))]
    for _ in range(12):
        array, value = draw.choice(pairs[-3:])
        step = draw.choice(random_steps(draw, array.shape))
        pairs.append((step(gpu, array), step(graph, value)))
    arrays, values = zip(*draw.choices(pairs, k=4), pairs[-1], strict=True)
    results = graph.run([opwire.keep(value) if draw.random() < 0.4 else value for value in values])
    for result, expected in zip(results, arrays, strict=True):
        result = result.numpy() if isinstance(result, opwire.RemoteTensor) else result
        assert EXACT.mismatch(result, expected) is None


def bytes_moved(client, build):
    totals = []
    graph = client.with_options(progress=lambda done, total: totals.append(total)).graph()
    graph.run(build(graph))
    return totals[-1]


def test_an_array_used_twice_travels_once_and_intermediates_never(client):
    def build(graph):
        graph.pad(np.ones(1000), [(0, 0)])
        return [graph.resize(graph.pad(x, SAME), 1) for x in (X, X, X[:])]

    assert bytes_moved(client, build) == X.nbytes + 3 * X[..., 0, 0].nbytes


def test_arrays_are_read_at_each_run(client):
    x = [1]
    graph = client.graph()
    padded = graph.pad(x, [(1, 0)])
    x.append(2)
    assert graph.run(padded).tolist() == [0, 1, 2]
    x[0] = 5
    assert [result.tolist() for result in graph.run((padded,))] == [[0, 5, 2]]


def test_the_plan_lists_the_nodes_that_run(client):
    graph = client.graph()
    graph.resize(X, -1)
    resized = graph.resize(X, (3, 5))
    plan = graph.plan(graph.cast(resized, "float16"))
    assert [(node.name, node.operator) for node in plan.nodes] == [("1", "resize"), ("2", "cast")]
    (output,) = plan.nodes[1].outputs
    assert (output.shape, output.dtype) == ((2, 4, 3, 5), np.float16)
    assert plan.nodes[0].algorithm in plan.nodes[0].usable_algorithms
    assert plan.peak_memory == X.nbytes + 2 * 4 * 3 * 5 * 4 + plan.nodes[0].workspace
    assert "float16[2, 4, 3, 5]" in str(plan)


def test_the_whole_graph_is_checked_before_any_upload(client):
    reports = []
    graph = client.with_options(progress=lambda *report: reports.append(report)).graph()
    large = graph.pad(np.ones((1, 1, 2048, 2048), np.float32), SAME)
    with pytest.raises(opwire.InvalidArgument, match=r"node 2 \(resize\): x has dtype int32"):
        graph.run(graph.resize(graph.cast(large, "int32"), 4))
    assert reports == []


def test_a_chain_of_a_hundred_nodes_needs_the_memory_of_two():
    with running("emulated") as server, opwire.Client(server.address) as gpu:
        graph = gpu.graph()
        value = X
        for _ in range(100):
            value = graph.pad(value, SAME)
        assert graph.plan(value).peak_memory == 2 * X.nbytes
        server.pipeline.engine.device.memory = 2 * X.nbytes
        np.testing.assert_array_equal(graph.run(value), X)
        wait_until(lambda: server.pipeline.engine.device.allocated == 0)


def test_values_stay_in_their_graph(client):
    value = client.graph().pad(X, SAME)
    for misuse in (
        lambda: client.graph().pad(value, SAME),
        lambda: client.graph().run(value),
        lambda: client.pad(value, SAME),
        lambda: client.put(value),
    ):
        with pytest.raises(opwire.InvalidArgument, match="graph"):
            misuse()
    with pytest.raises(opwire.InvalidArgument, match="only run"):
        client.graph().pad(opwire.keep(X), SAME)
