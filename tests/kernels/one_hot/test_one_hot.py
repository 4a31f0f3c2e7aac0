import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwire_kernels.algorithms import Options
from opwire_kernels.errors import RejectedError
from opwire_kernels.operators import sample
from opwire_kernels.tensors import ALL_DTYPES, FLOAT32, FLOAT64, INT32, INT64, UINT8, spec
from opwire_kernels.tolerance import Tolerance
from tests.kernels.one_hot.cases import arguments
from tests.support.backends import problem_of

GET, SET = "indexing_one_hot", "indexing_set_one_hot"
BOTH = pytest.mark.parametrize("operator", [GET, SET])


def call_of(operator, shape, axis, dtype=FLOAT32, index_dtype=INT32):
    return arguments(shape, axis, dtype, index_dtype, with_values=operator == SET)


def refused(message):
    return pytest.raises(RejectedError, match=re.escape(message))


def test_get_and_set(backend):
    call = {"x": np.int16([[1, 2, 3], [4, 5, 6]]), "index": np.int32([2, 0]), "axis": -1}
    backend.check(GET, expected=np.int16([[3], [4]]), **call)
    expected = np.int16([[1, 2, 8], [9, 5, 6]])
    backend.check(SET, expected=expected, values=np.int16([[8], [9]]), **call)


@BOTH
@given(
    shape=st.lists(st.integers(1, 4), min_size=2, max_size=7),
    dtype=st.sampled_from(ALL_DTYPES),
    index_dtype=st.sampled_from([INT32, INT64]),
    data=st.data(),
)
def test_agrees_with_the_reference(backend, operator, shape, dtype, index_dtype, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    backend.check(operator, **call_of(operator, tuple(shape), axis, dtype, index_dtype))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_agrees_with_torch(backend, axis):
    torch = pytest.importorskip("torch")
    call = call_of(SET, (5, 21, 6, 8), axis, index_dtype=INT64)
    x, values = torch.tensor(call["x"]), call.pop("values")
    index = torch.tensor(call["index"]).unsqueeze(axis)
    backend.check(GET, expected=x.gather(axis, index).numpy(), **call)
    expected = x.scatter(axis, index, torch.tensor(values)).numpy()
    backend.check(SET, expected=expected, values=values, **call)


def test_setting_into_zeros_agrees_with_finite_differences(backend):
    call = call_of(SET, (2, 4, 3), 1, FLOAT64)
    x, grad = call.pop("x"), call.pop("values")

    def loss(x):
        return np.vdot(backend.run(GET, x=x, **call), grad)

    steps = np.eye(x.size).reshape(-1, *x.shape) / 2
    slopes = np.reshape([loss(x + step) - loss(x - step) for step in steps], x.shape)
    zeros = np.zeros_like(x)
    backend.check(SET, expected=slopes, tolerance=Tolerance(1e-12), x=zeros, values=grad, **call)


@BOTH
@pytest.mark.parametrize(("shape", "axis"), [((65537, 3), 1), ((3, 65537), 0), ((7, 3, 4099), 1)])
def test_more_rows_than_a_grid_axis_or_one_thread_holds(backend, operator, shape, axis):
    backend.check(operator, **call_of(operator, shape, axis))


@BOTH
@pytest.mark.parametrize("algorithm", [None, "naive"])
@pytest.mark.parametrize(
    "index",
    [np.int32([0, 3]), np.int32([0, -1]), np.int64([0, 2**32]), np.int64([0, -(2**63)])],
    ids=str,
)
def test_bad_index_fails_its_own_call_only(backend, operator, algorithm, index):
    call = call_of(operator, (2, 3), 1)
    with refused(f"index[1] is {index[1]}; it must be 0 to 2, since axis 1 of x has length 3"):
        backend.run(operator, Options(algorithm), **{**call, "index": index})
    backend.check(operator, **call)


@BOTH
def test_the_first_of_several_bad_indices_is_named(backend, operator):
    call = call_of(operator, (40, 3, 1024), 1)
    call["index"][17, 5], call["index"][17, 6], call["index"][30:] = 7, 8, -1
    with refused("index[17, 5] is 7;"):
        backend.run(operator, **call)


@BOTH
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"axis": 2}, "axis is 2; it must be -2 to 1, since x has shape (2, 3)"),
        ({"axis": -3}, "axis is -3; it must be -2 to 1"),
        ({"x": spec(3, "float32")}, "x has shape (3,), of rank 1; its rank must be 2 to 7"),
        ({"x": spec((1,) * 8, "float32")}, "of rank 8; its rank must be 2 to 7"),
        ({"x": spec((2, 3), "uint32")}, "x has dtype uint32; it must be float32"),
        ({"x": spec((2, 0), "float32")}, "axis 1 must have length 1 or more"),
        ({"x": spec((0, 2), "float32"), "axis": 0}, "axis 0 must have length 1 or more"),
        ({"index": spec(2, "uint8")}, "index has dtype uint8; it must be int32 or int64"),
        (
            {"index": spec((2, 1), "int32")},
            "(2, 1); it must be (2,), the shape of x without axis 1",
        ),
        ({"index": None}, "index is missing"),
    ],
)
def test_rules(operator, change, message):
    with refused(message):
        problem_of(operator, **{**call_of(operator, (2, 3), 1), **change})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (spec((2, 1), "float64"), "values has dtype float64; it must be float32, as x is"),
        (spec(2, "float32"), "values has shape (2,); it must be (2, 1), the shape of x with axis"),
        (spec((1, 1), "float32"), "values has shape (1, 1); it must be (2, 1)"),
    ],
)
def test_rules_for_values(values, message):
    with refused(message):
        problem_of(SET, **{**call_of(SET, (2, 3), 1), "values": values})


@pytest.mark.parametrize(("operator", "shape"), [(GET, (0, 1, 4)), (SET, (0, 3, 4))])
def test_empty_batch(backend, operator, shape):
    y = backend.run(operator, **call_of(operator, (0, 3, 4), 1))
    assert (y.shape, y.dtype) == (shape, FLOAT32)


@pytest.mark.large
def test_elements_beyond_32_bit_indices(backend):
    x = np.zeros((2049, 2**20), UINT8)
    x[:, -1] = sample((2049,), UINT8)
    index = np.full(2049, 2**20 - 1, INT32)
    np.testing.assert_array_equal(backend.run(GET, x=x, index=index, axis=1), x[:, -1:])
    y = backend.run(SET, x=x, index=index - 1, values=x[:, -1:], axis=1)
    np.testing.assert_array_equal(y[:, -2], x[:, -1])
