"""Plug-ins as a client sees them."""

import ast
import asyncio

import numpy as np
import pytest

import opwire
from tests.plugins import acme

X = np.float32([-3, -0.25, 0, 0.5, 2])
SHRUNK = np.float32([-2.5, 0, 0, 0, 1.5])


def echo(gpu, **parameters):
    return ast.literal_eval(gpu.call("acme.echo", **parameters).tobytes().decode())


def test_both_clients_and_both_graphs_call_one(gpu, acme_server):
    async def with_asyncio():
        async with opwire.AsyncClient(acme_server.address) as client:
            graph = client.graph()
            return [
                await client.call("acme.shrink", X, level=0.5),
                await graph.run(graph.call("acme.shrink", X, level=0.5)),
            ]

    graph = gpu.graph()
    blocking = [gpu.call("acme.shrink", X, level=0.5)]
    blocking.append(graph.run(graph.call("acme.shrink", X, level=0.5)))
    for result in [*blocking, *asyncio.run(with_asyncio())]:
        np.testing.assert_array_equal(result, SHRUNK, strict=True)


def test_one_runs_between_built_in_operators_and_on_remote_tensors(gpu):
    graph = gpu.graph()
    shrunk = graph.call("acme.shrink", graph.pad(gpu.put(X), [(1, 0)], value=9), level=0.5)
    result = graph.run(graph.cast(shrunk, "int32", scale=2))
    assert result.tolist() == [17, -5, 0, 0, 0, 3]


def test_the_function_can_still_be_called():
    np.testing.assert_array_equal(acme.shrink(np, X, level=0.5), SHRUNK)
    assert acme.echo.__doc__ == "Returns the text of its parameters."


@pytest.mark.parametrize("shape", [(), (0, 3), (1200, 1000)])
def test_scalars_empty_arrays_and_large_strided_ones(gpu, shape):
    x = np.random.default_rng(0).standard_normal(shape).T
    np.testing.assert_array_equal(gpu.call("acme.shrink", x), acme.shrink(np, x), strict=True)


def test_optional_tensors_may_be_left_out_or_be_none(gpu):
    assert gpu.call("acme.affine", X).tolist() == X.tolist()
    assert gpu.call("acme.affine", X, X).tolist() == (X * X).tolist()
    assert gpu.call("acme.affine", X, None, X).tolist() == (X + X).tolist()


@pytest.mark.parametrize(
    ("name", "written", "arrives"),
    [
        ("flag", np.True_, True),
        ("flag", 0, False),
        ("count", np.int16(-3), -3),
        ("count", 448 / 2, 224),
        ("count", 2**63 - 1, 2**63 - 1),
        ("real", 2, 2.0),
        ("real", np.float32(0.5), 0.5),
        ("real", np.array(0.25), 0.25),
        ("text", "\N{SNOWMAN}\n", "\N{SNOWMAN}\n"),
        ("mode", "high", "high"),
        ("pair", [1, 2], (1, 2.0)),
        ("sizes", np.arange(3), (0, 1, 2)),
        ("sizes", range(2), (0, 1)),
        ("sizes", [], ()),
        ("names", ("a", "b"), ["a", "b"]),
        ("either", None, None),
        ("either", [4], (4,)),
    ],
)
def test_parameters_arrive_as_annotated_each_time(gpu, name, written, arrives):
    for _ in range(2):
        assert repr(echo(gpu, **{name: written})[name]) == repr(arrives)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"count": 1.5}, "count is 1.5; it must be an integer"),
        ({"count": True}, "count is True; it must be an integer"),
        ({"count": float("nan")}, "count is nan; it must be an integer"),
        ({"count": 2**64}, "count is 18446744073709551616; it must be"),
        ({"count": None}, "count is None; it must be an integer"),
        ({"real": "1"}, "real is '1'; it must be a number"),
        ({"flag": 2}, "flag is 2; it must be True or False"),
        ({"mode": "mid"}, "mode is 'mid'; it must be 'low' or 'high'"),
        ({"pair": [1]}, r"pair is \[1\]; it must be a sequence of 2"),
        ({"names": "ab"}, "names is 'ab'; it must be a sequence, each element a string"),
        ({"sizes": {1}}, r"sizes is \{1\}; it must be"),
        ({"sizes": np.zeros(10**6)}, "Tensors go by position"),
        ({"cuont": 1}, "'cuont' is no parameter; they are flag, count"),
        ({"self": 1, "name": 2}, "is no parameter"),
    ],
)
def test_a_wrong_parameter_is_named(gpu, parameters, message):
    with pytest.raises(opwire.InvalidArgument, match=f"acme.echo: .*{message}"):
        echo(gpu, **parameters)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda gpu: gpu.call("acme.shrink"), "x is missing"),
        (lambda gpu: gpu.call("acme.shrink", x=X), "x is missing"),
        (lambda gpu: gpu.call("acme.affine", X, y=X), "y is a tensor; pass it by position"),
        (lambda gpu: gpu.call("acme.shrink", X, 0.5), "too many tensors; they are x"),
        (lambda gpu: gpu.call("acme.shrink", X, level=-1), "level is -1.0; it must not be"),
        (lambda gpu: gpu.call("acme.head", X), "rows is missing; it must be an integer"),
        (lambda gpu: gpu.call("acme.above", X, least=0), "pass outputs=2"),
        (lambda gpu: gpu.call("acme.shrink", X, outputs=2), "pass outputs=1"),
        (lambda gpu: gpu.call("acme.shrink", X, outputs=0), "outputs is 0"),
        (lambda gpu: gpu.call("resize", X), r"use \.resize"),
        (lambda gpu: gpu.call("shrink", X), "has a dot"),
        (lambda gpu: gpu.call(acme.shrink, X), "has a dot"),
    ],
)
def test_a_wrong_call_says_what_to_change(gpu, call, message):
    with pytest.raises(opwire.InvalidArgument, match=message):
        call(gpu)


def test_an_unknown_name_gets_the_nearest_ones(gpu, client):
    with pytest.raises(opwire.Unimplemented, match=r"'acme.shrnk'; the nearest are acme\.shrink,"):
        gpu.call("acme.shrnk", X)
    with pytest.raises(opwire.Unimplemented, match="started without --plugins"):
        client.call("acme.shrink", X)


@pytest.mark.parametrize("length", [5, 3_000_000])
@pytest.mark.parametrize("share", [0, 0.4, 1])
def test_a_result_is_as_long_as_the_data_makes_it(gpu, length, share):
    x, count, told = np.arange(length, dtype=np.float32), int(length * share), []
    watched = gpu.with_options(progress=lambda *now: told.append(now))
    kept, counted = watched.call("acme.above", x, least=length - count, outputs=2)
    np.testing.assert_array_equal(kept, x[length - count :], strict=True)
    assert counted == count
    assert told[-1] == (x.nbytes + kept.nbytes + 8,) * 2


def test_a_shorter_result_can_be_kept_and_used_in_the_next_call(gpu):
    graph, before = gpu.graph(), gpu.info().memory_used
    short = graph.call("acme.head", np.ones((1000, 2), np.float32), rows=3)
    assert graph.plan(short).nodes[0].outputs[0].shape == (1000, 2)
    with graph.run(opwire.keep(short)) as remote:
        assert (remote.shape, gpu.info().memory_used - before) == ((3, 2), 24)
        assert gpu.pad(remote, [(1, 0), (0, 0)]).shape == (4, 2)
    with pytest.raises(opwire.InvalidArgument, match=r"x comes from node 0 \(acme.head\)"):
        graph.run(graph.cast(short, "int8"))


def test_info_lists_it_and_options_apply(gpu):
    assert gpu.info().operators["acme.shrink"].algorithms == ("plugin",)
    assert "acme.shrink" in str(gpu.info())
    strict = gpu.with_options(deterministic=True, algorithm={"acme.affine": "plugin"})
    assert strict.call("acme.affine", X).tolist() == X.tolist()
    with pytest.raises(opwire.InvalidArgument, match="is not deterministic"):
        strict.call("acme.shrink", X)
    with pytest.raises(opwire.InvalidArgument, match="workspace_limit is 100"):
        gpu.with_options(workspace_limit=100).call("acme.costly", X, workspace=101)
