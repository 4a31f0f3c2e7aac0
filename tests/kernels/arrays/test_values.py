"""Random calls against NumPy, whole and cut into pieces of a few elements."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwire_kernels.algorithms import Options
from opwire_kernels.errors import RejectedError
from opwire_kernels.ops.arrays import OPERATORS, folding, pieces
from opwire_kernels.plugins import stepwise
from tests.kernels.arrays import oracle

pytestmark = pytest.mark.skipif(np.__version__ < "2.1", reason="NumPy 2.1 is the reference")
NAMES = [operator.name for operator in OPERATORS]
_ALIKE = {*oracle.UNARY.split(), *oracle.BINARY.split()}


@contextlib.contextmanager
def pieces_of(size):
    """Lowers every threshold with it, so that small arrays go the ways that large ones do."""
    with contextlib.ExitStack() as stack:
        for module, limits in (
            (stepwise, {"_CPU_PIECE": size, "_GPU_PIECE": size, "_LEAST_PIECE": size}),
            (pieces, {"_LEAST_RUN": 2, "_SHORT_PERIOD": 6, "_LONG_ROW": 8}),
            (folding, {"_SHORT_LINE": 3, "_LONG_LINE": 5}),
        ):
            stack.enter_context(mock.patch.multiple(module, **limits))
        yield


def check(backend, name, arguments, options=None):
    ours = oracle.engine_arguments(arguments)
    try:
        wanted = oracle.expected(name, **arguments)
    except (TypeError, ValueError, OverflowError):
        with pytest.raises(RejectedError):
            backend.plan(name, **ours)
        return
    x = np.abs(np.float64(arguments.get("x", 0)))
    scale = x[np.isfinite(x)].max(initial=1) if name in ("sum", "mean") else 1
    if options:
        oracle.assert_matches(name, backend.run(name, options, **ours), wanted, scale)
        return
    for _, results in backend.run_each(name, **ours):
        oracle.assert_matches(name, results, wanted, scale)


def check_random_calls(backend, name, examples):
    @settings(max_examples=examples)
    @given(oracle.calls(name), st.sampled_from([5, 23, 120]))
    def run(arguments, size):
        check(backend, name, arguments)
        check(backend, name, arguments, Options(algorithm="naive"))
        with pieces_of(size):
            check(backend, name, arguments)

    run()


@pytest.mark.parametrize("name", NAMES)
def test_random_calls_on_the_cpu(cpu, name):
    check_random_calls(cpu, name, 20 if name in _ALIKE else 50)


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_random_calls_on_a_gpu(cuda, name):
    check_random_calls(cuda, name, 12)
