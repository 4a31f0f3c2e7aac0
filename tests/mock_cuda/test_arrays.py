"""The array operators through the real CuPy, whose kernels the machine-code device runs.

CuPy takes a third of a second to compile each kernel, so the calls are chosen to share them.
"""

import threading

import numpy as np
import pytest

import opwire
from opwire_kernels.algorithms import Options
from opwire_kernels.engine import Engine
from opwire_kernels.ops.arrays import OPERATORS
from opwire_kernels.tensors import BFLOAT16
from tests.kernels.arrays import oracle
from tests.kernels.arrays.test_values import pieces_of
from tests.mock_cuda.test_waits import counting

# isort: split
import cupy

pytestmark = pytest.mark.slow

SHAPE = (3, 11, 5)
X, Y = (oracle.filled(seed, SHAPE, "float32") for seed in (2, 4))
ODD = oracle.filled(1, SHAPE, "float32")  # With NaN and infinities.
INDEX = np.random.default_rng(0).integers(-11, 11, SHAPE)
CALLS = {
    **{name: {"x": ODD} for name in oracle.UNARY.split()},
    **{name: {"x1": ODD, "x2": Y} for name in oracle.BINARY.split()},
    "bitwise_and": {"x1": X > 0, "x2": Y > 0},
    "bitwise_or": {"x1": X > 0, "x2": Y > 0},
    "bitwise_invert": {"x": X > 0},
    "subtract": {"x1": ODD, "x2": Y[0, 0]},
    "multiply": {"x1": 0.1, "x2": ODD.astype(np.float16)},
    "where": {"condition": X > 0, "x1": ODD, "x2": 1},
    "clip": {"x": ODD, "min": -1, "max": Y},
    **{name: {"x": ODD, "axis": 1} for name in ("max", "min", "argmax", "argmin")},
    **{name: {"x": X, "axis": 1} for name in ("sum", "softmax", "log_softmax")},
    "mean": {"x": X, "axis": (0, 2)},
    "reshape": {"x": ODD, "shape": (11, -1)},
    "broadcast_to": {"x": ODD[:, :1], "shape": SHAPE},
    "permute_dims": {"x": ODD, "axes": (2, 1, 0)},
    "flip": {"x": ODD, "axis": 1},
    "getitem": {"x": ODD, "key": np.s_[::2, None, 9:0:-3, 1:]},
    "concat": {"arrays": [ODD, X[:, :2], X[:, :0]], "axis": 1},
    "stack": {"arrays": [ODD, X.astype(np.float16)], "axis": 1},
    "take": {"x": ODD, "indices": INDEX[0, :, 0], "axis": 1},
    "take_along_axis": {"x": ODD, "indices": INDEX, "axis": 1},
    "one_hot": {"index": INDEX[0] % 4, "classes": 3, "axis": 1, "ignore": 3},
    "top_k": {"x": ODD, "k": 3, "axis": 1},
}


@pytest.fixture
def ann(lab, whole_turns):
    lab.start()
    return lab.client("ann")


def run(gpu, name, arguments):
    engine, arguments = Engine(gpu), oracle.engine_arguments(arguments)
    return engine.run_arrays(engine.plan_arrays(name, arguments, Options()), arguments)


@pytest.mark.parametrize("name", [operator.name for operator in OPERATORS])
def test_values_are_numpys(card, gpu, name):
    wanted = oracle.expected(name, **CALLS[name])
    oracle.assert_matches(name, run(gpu, name, CALLS[name]), wanted)


@pytest.mark.parametrize(
    "name", ["subtract", "sum", "argmax", "softmax", "concat", "take", "one_hot", "top_k"]
)
def test_values_are_the_same_in_pieces(card, gpu, name):
    with pieces_of(4 if name == "take" else 30):
        results = run(gpu, name, CALLS[name])
    oracle.assert_matches(name, results, oracle.expected(name, **CALLS[name]))


def test_bfloat16_is_computed_in_float32(card, gpu):
    x = X.astype(BFLOAT16)
    (result,) = run(gpu, "add", {"x1": x, "x2": 1})
    np.testing.assert_array_equal(result, (np.float32(x) + 1).astype(BFLOAT16), strict=True)


def test_a_repeated_expression_waits_once(card, ann, either_order):
    graph = ann.graph()
    value = graph.softmax(graph.value(X) - Y[0, 0], axis=1)
    graph.run(value)
    with counting(card) as made:
        result = graph.run(value)
    oracle.assert_matches("softmax", result, oracle.expected("softmax", x=X - Y[0, 0], axis=1))
    assert made["waits"] == 1


@pytest.mark.parametrize("bad", [11, -12, 2**63 - 1])
def test_a_bad_index_fails_its_own_call(ann, bad):
    index = INDEX[0, :, 0].copy()
    index[[4, 9]] = bad, 99
    with pytest.raises(opwire.InvalidArgument, match=rf"indices\[4\] is {bad};"):
        ann.take(X, index, axis=1)
    np.testing.assert_array_equal(ann.take(X, INDEX[0, :, 0], axis=1), X[:, INDEX[0, :, 0]])


def test_compiling_holds_up_no_other_call(lab, ann, monkeypatch):
    compiling, go_on = threading.Event(), threading.Event()
    compile_module = cupy.cuda.compiler._compile_module_with_cache

    def compile_slowly(*arguments, **options):
        compiling.set()
        assert go_on.wait(60)
        return compile_module(*arguments, **options)

    monkeypatch.setattr(cupy.cuda.compiler, "_compile_module_with_cache", compile_slowly)
    x = np.arange(6, dtype=np.int16)  # No other test compiles this kernel.
    first_use = lab.pool.submit(ann.negative, x)
    assert compiling.wait(60)
    np.testing.assert_array_equal(ann.pad(x, [(1, 0)]), np.pad(x, (1, 0)))
    assert not first_use.done()
    go_on.set()
    np.testing.assert_array_equal(first_use.result(), -x)
