"""Python's operators on a Value, and its shape, through a server."""

import asyncio
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import opwire
from tests.kernels.arrays import oracle

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
# Each gives NumPy's very bits, so that a comparison further on cannot turn on a rounding.
_BINARY = [
    getattr(operator, name)
    for name in ["add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "and_", "or_"]
]
_UNARY = [operator.neg, operator.abs, operator.invert]
_METHODS = ["max", "min", "argmax", "flip"]
_SHAPES = st.sampled_from([(2, 3, 4), (3, 4), (4,), (3, 1), (1,), ()])


def one_more_step(draw, graph, pairs):
    """Returns a function, and its operands as NumPy and as the graph get them."""
    array, value = draw(st.sampled_from(pairs[-3:]))
    kind = draw(st.sampled_from(["binary", "binary", "binary", "unary", "index", "method"]))
    if kind == "unary":
        return draw(st.sampled_from(_UNARY)), [array], [value]
    if kind == "index":
        key = draw(basic_indices(array.shape, allow_newaxis=True, max_dims=7))
        return operator.getitem, [array, key], [value, key]
    if kind == "method":
        name = draw(st.sampled_from(_METHODS))
        axis = draw(st.sampled_from([None, *range(array.ndim)]))
        return lambda xp, x: getattr(xp, name)(x, axis), [np, array], [graph, value]
    plain = (oracle.tensors(_SHAPES) | oracle.NUMBERS).map(lambda operand: (operand, operand))
    operands = draw(st.permutations([(array, value), draw(st.sampled_from(pairs) | plain)]))
    return draw(st.sampled_from(_BINARY)), *zip(*operands, strict=True)


@pytest.mark.slow
@pytest.mark.skipif(np.__version__ < "2.1", reason="NumPy 2.1 is the reference")
def test_random_expressions_are_numpys(client):
    @settings(max_examples=100)
    @given(st.data())
    def run(data):
        graph, first = client.graph(), data.draw(oracle.tensors(_SHAPES))
        pairs = [(first, graph.value(first))]
        for _ in range(8):
            function, arrays, values = one_more_step(data.draw, graph, pairs)
            try:
                with np.errstate(all="ignore"):
                    wanted = np.asarray(function(*arrays))
            except (TypeError, ValueError, OverflowError):
                with pytest.raises(opwire.InvalidArgument):
                    graph.run(function(*values))
            else:
                pairs.append((wanted, function(*values)))
        arrays, values = zip(*pairs, strict=True)
        for wanted, value, result in zip(arrays, values, graph.run(values), strict=True):
            assert (value.shape, value.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_array_equal(result, wanted, strict=True)

    run()


@pytest.mark.parametrize("function", [operator.sub, operator.lt, operator.matmul])
def test_the_other_operand_may_be_anything_on_either_side(client, function):
    a, b = np.float32([[1, 2], [3, 4]]), np.float32([[4, 1], [0, 9]])
    graph = client.graph()
    for other in (b, b.T.copy().T, b.tolist(), client.put(b), graph.value(client.put(b))):
        results = graph.run([function(graph.value(a), other), function(other, graph.value(a))])
        np.testing.assert_array_equal(results, [function(a, b), function(b, a)])


def test_shape_asks_once_and_sends_no_tensor(client, monkeypatch):
    plans, plan = [], opwire.Graph.plan
    monkeypatch.setattr(opwire.Graph, "plan", lambda *given: plans.append(1) or plan(*given))
    graph = client.graph()
    huge = np.broadcast_to(np.uint8(0), (1 << 13, 1 << 13))
    half = graph.value(huge)[::2]
    sums = graph.sum(half, axis=1)
    assert (sums.shape, sums.dtype, half.shape) == ((1 << 12,), np.int64, (1 << 12, 1 << 13))
    assert len(plans) == 1


def test_an_async_graph_points_to_plan(cpu_server):
    async def ask():
        async with opwire.AsyncClient(cpu_server.address) as client:
            graph = client.graph()
            value = 1 - graph.value(X)[0]
            with pytest.raises(TypeError, match=r"await.*plan"):
                _ = value.shape
            return await graph.run(value)

    np.testing.assert_array_equal(asyncio.run(ask()), 1 - X[0])


def test_a_value_is_hashable_and_has_no_data(client):
    value = client.graph().value(X) + 1
    assert {value: "found"}[value] == "found"
    assert (value == value + 0) is False
    for use, advice in (bool, "where"), (list, "Index it"), (np.asarray, "run"):
        with pytest.raises(TypeError, match=advice):
            use(value)


@pytest.mark.parametrize("key", [[0, 1], np.array([0, 1]), X > 0, True, 0.5, "a"], ids=repr)
def test_an_index_that_is_not_basic_is_refused(client, key):
    with pytest.raises(opwire.InvalidArgument, match="key"):
        client.graph().value(X)[key]


def test_1024_arrays_are_one_node(client):
    arrays, graph = [np.int16([n, -n]) for n in range(1024)], client.graph()
    stacked = graph.stack(arrays)
    assert len(graph.plan(stacked).nodes) == 1
    np.testing.assert_array_equal(graph.run(stacked), np.stack(arrays), strict=True)
    with pytest.raises(opwire.InvalidArgument, match="1024"):
        client.concat([*arrays, arrays[0]])


@pytest.mark.parametrize("bad", [3, -4, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_is_named(client, bad):
    index = np.int64([0, 2, bad, 7])
    for call in (
        lambda: client.take(X, index, axis=1),
        lambda: client.take_along_axis(X[0, :, 0], index),
        lambda: client.one_hot(index, 3),
    ):
        with pytest.raises(opwire.InvalidArgument, match=rf"\[2\] is {bad};"):
            call()
