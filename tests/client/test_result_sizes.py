"""A call is streamed if its results need it, with no failed attempt first."""

import numpy as np
import pytest

import opwire
from opwire import _program
from opwire._program import Program
from opwire_kernels import families
from tests.plugins import acme
from tests.support.cases import all_cases
from tests.support.images import method_arguments
from tests.support.servers import running

IMAGE = np.ones((1, 8, 2, 2), np.uint8)
UNARY, STREAM = ("ExecuteMany", "OK"), ("ExecuteStream", "OK")


def logged_calls(caplog):
    fields = [getattr(record, "fields", {}) for record in caplog.records]
    return [(each["method"], each["code"]) for each in fields if "method" in each]


def planned_bytes(outputs):
    return sum(np.prod(output.shape, dtype=int) * output.dtype.itemsize for output in outputs)


@pytest.mark.parametrize("operator", sorted(families.operators().keys() - {"encode_images"}))
def test_the_client_knows_the_sizes_that_the_server_plans(client, operator):
    cases = [case for case in all_cases() if case.operator == operator]
    absent = dict.fromkeys(families.operators()[operator].optional_inputs)
    for case in cases[:: max(1, len(cases) // 25)]:
        graph = client.graph()
        values = getattr(graph, operator)(**absent | method_arguments(case.arguments()))
        values = list(values) if isinstance(values, tuple) else [values]
        (node,) = graph.plan(values).nodes
        assert Program(values).result_size.nbytes == planned_bytes(node.outputs), case


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "NCHW4", "NCHW44", "NCHW88", "NHWCD4"])
def test_shapes_and_dtypes_carry_through_a_graph(client, layout):
    graph = client.graph()
    moved = graph.relayout(graph.cast(IMAGE, "float32"), "NCHW", layout)
    back = graph.relayout(graph.resize(moved, (3, 5), layout=layout), layout, "NCHW")
    padded = graph.pad(back, [(0, 0), (1, 0), (0, 2), (0, 0)])
    program = Program([padded, opwire.keep(back), IMAGE])
    assert program.result_size.nbytes == 9 * 5 * 5 * 4 + IMAGE.nbytes


def test_a_small_input_with_a_large_result_travels_once(caplog):
    caplog.set_level("INFO", "opwire")
    with running() as server, opwire.Client(server.address) as gpu:
        for size in (3 << 20) - 1, 3 << 20, 4 << 20:
            assert gpu.pad(np.ones(1, np.uint8), [(0, size)]).size == size + 1
    assert logged_calls(caplog) == [UNARY, STREAM, STREAM]


def test_a_plug_in_is_streamed_until_its_result_has_proved_small(caplog):
    caplog.set_level("INFO", "opwire")
    _program._encode_remembered.cache_clear()
    with running(plugins=acme.__name__) as server, opwire.Client(server.address) as gpu:
        for size in 5, 5, 1 << 20, 1 << 20, 5:
            graph = gpu.graph()
            padded = graph.pad(np.float32([3]), [(0, size)])
            result = graph.run(graph.call("acme.shrink", padded))
            assert (result.size, result.sum()) == (size + 1, 2)
    assert logged_calls(caplog) == [STREAM, UNARY, STREAM, STREAM, UNARY]


def test_a_server_with_a_lower_limit_has_the_last_word():
    with running(limits={"unary_result_bytes": 8}) as server, opwire.Client(server.address) as gpu:
        assert gpu.pad([1], [(1, 0)]).tolist() == [0, 1]
