"""Every operator through a client and a server."""

import inspect

import numpy as np
import pytest

import opwire
from opwire._operators import Operators
from opwire._wire import messages, parameters
from opwire_kernels import families
from opwire_kernels.tensors import BFLOAT16
from tests.support.backends import problem_of, reference
from tests.support.cases import all_cases
from tests.support.images import method_arguments, operator_results

OPERATORS = families.operators()
CASES_PER_OPERATOR = 8  # The kernels' own tests run them all.


@pytest.mark.parametrize("operator", OPERATORS)
def test_results_match_the_reference(any_client, operator):
    cases = [case for case in all_cases() if case.operator == operator]
    for case in cases[:: max(1, len(cases) // CASES_PER_OPERATOR)]:
        arguments = dict.fromkeys(OPERATORS[operator].optional_inputs) | case.arguments()
        results = operator_results(getattr(any_client, operator)(**method_arguments(arguments)))
        expected = reference(operator, **arguments)
        if not isinstance(expected, tuple):
            results, expected = (results,), (expected,)
        tolerance = problem_of(operator, **arguments).tolerance
        for result, wanted in zip(results, expected, strict=True):
            assert tolerance.mismatch(result, wanted) is None, case


@pytest.mark.parametrize("operator", parameters.OPERATORS)
def test_the_method_the_message_and_the_checks_agree(operator):
    def defaults(function):
        return {
            name: value.default for name, value in inspect.signature(function).parameters.items()
        }

    definition = OPERATORS[operator]
    declared = inspect.signature(definition.check).parameters.values()
    checked = {each.name: each.default for each in declared if each.kind is each.KEYWORD_ONLY}
    numbers = {f"{name}_number" for name in definition.inputs}  # They stand in for tensors.
    method = defaults(getattr(Operators, operator))
    fields = messages.Node.DESCRIPTOR.fields_by_name[operator].message_type.fields_by_name
    if "files" in method:  # They travel as two tensors, and boxes is given by keyword.
        tensors = {name: method.pop(name, None) for name in ("self", *definition.inputs)}
        del method["files"]
        method = tensors | method
    assert list(method)[1 : 1 + len(definition.inputs)] == list(definition.inputs)
    assert dict(list(method.items())[1 + len(definition.inputs) :]) == {
        name: default for name, default in checked.items() if name not in numbers
    }
    assert {field.removesuffix("_per_channel") for field in fields} == set(checked)


def test_info_lists_every_operator(any_client):
    info = any_client.info()
    assert info.version == opwire.__version__
    assert set(info.operators) == set(parameters.OPERATORS)
    for name, operator in info.operators.items():
        assert len(operator.algorithms) >= 2
        assert operator.algorithms[-1] == "naive"
        assert name in str(info)


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        (np.int64, 2**53 + 1, 2**53 + 1),
        (np.int64, np.int64(-(2**53) - 9), -(2**53) - 9),
        (np.int32, 2**24 + 1, 2**24 + 1),
        (np.float64, 10**30, 1e30),
        (np.float16, 10**30, np.inf),
        (np.float64, -2 * 10**308, -np.inf),
        (np.float32, np.float32(-np.inf), -np.inf),
        (BFLOAT16, BFLOAT16.type(1.5), 1.5),
    ],
)
def test_the_fill_value_crosses_the_wire_exactly(client, dtype, value, expected):
    assert client.pad(np.zeros(1, dtype), [(1, 0)], value=value).tolist() == [expected, 0]


@pytest.mark.parametrize(("dtype", "value"), [(np.uint8, 300), (np.int64, -(2**63) - 1)])
def test_a_fill_value_out_of_range_is_refused(client, dtype, value):
    with pytest.raises(opwire.InvalidArgument, match=f"pad: value is {value}"):
        client.pad(np.zeros(1, dtype), [(1, 0)], value=value)


@pytest.mark.parametrize("bad", [3, -1, 2**32])
@pytest.mark.parametrize("remote", [False, True])
def test_a_bad_index_fails_its_own_call_only(any_client, bad, remote):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    index = any_client.put([0, bad]) if remote else [0, bad]
    message = rf"one_hot: index\[1\] is {bad}; it must be 0 to 2"
    with pytest.raises(opwire.InvalidArgument, match=message):
        any_client.indexing_one_hot(x, index, 1)
    with pytest.raises(opwire.InvalidArgument, match=message):
        any_client.indexing_set_one_hot(x, index, x[:, :1], 1)
    assert any_client.indexing_one_hot(x, [0, 2], 1).tolist() == [[0], [5]]


def test_empty_batches(any_client):
    x, weight = np.ones((0, 1, 4, 4), np.float32), np.ones((1, 1, 3, 3), np.float32)
    offset, grad = np.ones((0, 18, 2, 2), np.float32), np.ones((0, 1, 2, 2), np.float32)
    assert any_client.resize(x, 3).shape == (0, 1, 3, 3)
    assert any_client.put(x).numpy().shape == x.shape
    gradients = any_client.deform_conv2d_backward_data(x, weight, offset, None, grad)
    assert [gradient.shape for gradient in gradients] == [x.shape, offset.shape, (0, 9, 2, 2)]
    weight_grad = any_client.deform_conv2d_backward_filter(x, offset, None, grad, weight.shape)
    np.testing.assert_array_equal(weight_grad, 0 * weight)


def test_options_reach_the_choice_of_algorithm(emulated_server):
    x, weight = np.ones((4, 8, 9, 9), np.float32), np.ones((8, 8, 3, 3), np.float32)
    offset = np.zeros((4, 18, 9, 9), np.float32)
    name = "deform_conv2d_backward_data"

    def plan(client):
        graph = client.graph()
        return graph.plan(getattr(graph, name)(x, weight, offset, None, x, padding=1)).nodes[0]

    with opwire.Client(emulated_server.address) as gpu:
        varying = gpu.info().operators[name].nondeterministic
        assert plan(gpu).algorithm in varying
        assert plan(gpu.with_options(deterministic=True)).algorithm not in varying
        assert plan(gpu.with_options(algorithm={name: "naive"})).algorithm == "naive"
        limit = plan(gpu).workspace // 2
        assert 0 < plan(gpu.with_options(workspace_limit=limit)).workspace <= limit
        with pytest.raises(opwire.InvalidArgument, match="workspace_limit is 0"):
            plan(gpu.with_options(workspace_limit=0))
        with pytest.raises(opwire.InvalidArgument, match="is not deterministic"):
            plan(gpu.with_options(deterministic=True, algorithm={name: varying[0]}))
        with pytest.raises(opwire.InvalidArgument, match=r"algorithm is 'fast'; .* 'naive'"):
            plan(gpu.with_options(algorithm={name: "fast"}))


def test_tf32_is_used_only_on_request(emulated_server):
    x = np.full((1, 8, 4, 4), 1 + 2**-15, np.float32)
    arguments = x, np.ones((8, 8, 1, 1), np.float32), np.zeros((1, 2, 4, 4), np.float32)
    with opwire.Client(emulated_server.address) as gpu:
        assert (gpu.deform_conv2d(*arguments) == 8 + 2**-12).all()
        assert (gpu.with_options(tf32=True).deform_conv2d(*arguments) == 8).all()


def test_the_reference_serves_only_small_calls(client):
    with pytest.raises(opwire.InvalidArgument, match="'naive' serves only small calls"):
        client.with_options(algorithm={"pad": "naive"}).pad([1], [(0, 1 << 26)])
