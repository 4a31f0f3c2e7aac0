import ast

import grpc
import numpy as np
import pytest

from tests.inference.raw_client import RawClient

X = np.float32([1, 5, 3])


@pytest.fixture
def raw(acme_server):
    with RawClient(acme_server) as client:
        yield client


def test_a_plug_in_is_a_model(raw):
    assert raw.call("ModelReady", name="acme.affine").ready
    described = raw.call("ModelMetadata", name="acme.affine")
    assert [tensor.name for tensor in described.inputs] == ["x", "y", "shift"]
    assert raw.infer("acme.affine", x=X, y=X)["y"].tolist() == [1, 25, 9]


def test_several_results_are_numbered_and_may_be_shorter(raw):
    results = raw.infer("acme.above", x=X, least=2)
    assert {name: y.tolist() for name, y in results.items()} == {"y0": [5, 3], "y1": 2}


def test_a_string_stays_one_only_where_the_parameter_takes_it(raw):
    text = raw.infer("acme.echo", text="12", count="12", names=["Ab"], pair="(1, 2)")["y"]
    given = ast.literal_eval(text.tobytes().decode())
    assert [given[name] for name in ("text", "count", "names", "pair")] == [
        "12",
        12,
        ["Ab"],
        (1, 2),
    ]


def test_errors_name_the_parameter_or_the_nearest_model(raw):
    with pytest.raises(grpc.RpcError, match="level is 'high'; it must be a number"):
        raw.infer("acme.shrink", x=X, level="high")
    with pytest.raises(grpc.RpcError, match=r"they are acme\.shrink, "):
        raw.infer("acme.shrnk", x=X)
