"""`opwire_kernels.testing` passes what is right, and fails what is wrong."""

import numpy as np
import pytest

import opwire_kernels as kernels
from opwire_kernels.testing import check
from tests.plugins import acme

X = np.float32([1, 5, 3])


def test_the_public_names():
    assert kernels.__all__ == ["RejectedError", "TensorSpec", "UpTo", "operator"]
    spec = kernels.TensorSpec([2, 3], "float16")
    assert (spec.shape, spec.dtype, spec.ndim, spec.nbytes) == ((2, 3), np.float16, 2, 12)


def test_it_returns_the_results():
    assert check(acme.shrink, [1.0, -3.0], level=2).tolist() == [0, -1]
    assert check(acme.affine, X, None, X).tolist() == [2, 10, 6]
    kept, count = check(acme.above, X, least=2)
    assert (kept.tolist(), count) == ([5, 3], 2)


def test_the_default_workspace_holds_an_ordinary_expression():
    assert check(acme.shrink, np.full(10**6, 3, np.float16)).sum(dtype=float) == 2e6


@pytest.mark.parametrize("how", ["write", "raise", "none", "longer", "wider", "two"])
def test_it_fails_a_faulty_function(how):
    with pytest.raises(AssertionError, match=r"acme\.faulty on cpu"):
        check(acme.faulty, X, how=how)
    assert X.tolist() == [1, 5, 3]


def test_it_fails_temporaries_beyond_the_workspace():
    check(acme.costly, X, workspace=4 << 20, takes=4 << 20)
    with pytest.raises(AssertionError, match="its workspace is 3145728; declare more"):
        check(acme.costly, X, workspace=3 << 20, takes=4 << 20)


def test_it_refuses_what_a_server_would():
    with pytest.raises(kernels.RejectedError, match="must not be negative"):
        check(acme.shrink, X, level=-1)
    with pytest.raises(kernels.RejectedError, match="level is 'high'"):
        check(acme.shrink, X, level="high")
    with pytest.raises(TypeError, match="got 2 tensors"):
        check(acme.shrink, X, X)
    with pytest.raises(TypeError, match="is not marked"):
        check(acme.like, X)
