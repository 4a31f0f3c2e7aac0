"""Every algorithm against the reference, on each family's cases and probes."""

import importlib

import pytest

from opwire_kernels import families
from opwire_kernels.algorithms import Options
from tests.support.cases import cases_by_family

FAMILIES = cases_by_family()
_WATCHED = ("emulated", "sass")  # These devices tell which kernels ran.


@pytest.fixture(
    params=[
        "cpu",
        "emulated",
        pytest.param("sass", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def backend(request):
    """The usual devices, and the interpreter of machine code, which is too slow for most tests."""
    return request.getfixturevalue(request.param)


def _operators(family):
    return sorted({case.operator for case in FAMILIES[family]})


def _kernels(family):
    modules = importlib.import_module(f"opwire_kernels.ops.{family}.cuda").MODULES
    return {(module.path.name, name) for module in modules for name in module.kernels}


def _assert_every_algorithm_ran(backend, family, calls):
    ran = {
        (operator, name)
        for operator, call in calls
        for name in backend.algorithms(operator, **call)
    }
    assert ran == {
        (operator, algorithm.name)
        for operator in _operators(family)
        for algorithm in backend.engine.algorithms[operator]
    }


def _check_all(backend, family, calls):
    """Returns the largest grid that each kernel ran on, where the device can tell."""
    grids = getattr(backend.device, "largest_grids", {})
    grids.clear()
    for label, operator, call in calls:
        try:
            backend.check(operator, **call)
        except Exception as error:
            error.add_note(f"in {label}")
            raise
    _assert_every_algorithm_ran(backend, family, [(operator, call) for _, operator, call in calls])
    return grids


def test_every_operator_has_cases():
    assert {name for family in FAMILIES for name in _operators(family)} == set(families.operators())


@pytest.mark.parametrize("family", FAMILIES)
def test_cases_pass_and_run_every_kernel_on_several_blocks(backend, family):
    calls = [(str(case), case.operator, case.arguments()) for case in FAMILIES[family]]
    grids = _check_all(backend, family, calls)
    if backend.name in _WATCHED:
        assert {kernel for kernel, blocks in grids.items() if blocks > 1} >= _kernels(family)


@pytest.mark.parametrize("family", FAMILIES)
def test_probes_pass_and_reach_every_kernel(backend, family):
    calls = [
        (f"probe {number} of {operator}", operator, call)
        for operator in _operators(family)
        for number, call in enumerate(families.operators()[operator].probes())
    ]
    for _, operator, call in calls:
        backend.plan(operator, Options(algorithm="naive"), **call)
    grids = _check_all(backend, family, calls)
    if backend.name in _WATCHED:
        assert set(grids) >= _kernels(family)
