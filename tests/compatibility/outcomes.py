"""Serves the job, and compares the outcomes of two runs of it."""

import numpy as np

from tests.compatibility import job
from tests.tenancy.team import replace_file, tenants_file


def server_flags(folder):
    tenants = replace_file(folder / "tenants.toml", tenants_file(**job.TENANTS))
    return ["--tenants", tenants, "--work-limit", job.WORK_LIMIT]


def assert_same(outcomes, expected):
    assert outcomes.keys() == expected.keys()
    for name in expected:
        _assert_same(outcomes[name], expected[name], name)


def _assert_same(outcome, expected, name):
    assert type(outcome) is type(expected), f"{name}: {outcome} in place of {expected}"
    if isinstance(expected, list | tuple):
        assert len(outcome) == len(expected), f"{name}: {outcome} in place of {expected}"
        for pair in zip(outcome, expected, strict=True):
            _assert_same(*pair, name)
    elif isinstance(expected, set):
        assert outcome >= expected, f"{name}: {expected - outcome} is missing"
    elif isinstance(expected, np.ndarray):
        assert (outcome.shape, outcome.dtype) == (expected.shape, expected.dtype), name
        # The reference sums in float64, so another order of sums moves at most the last bit.
        np.testing.assert_allclose(np.float64(outcome), np.float64(expected), 2e-7, err_msg=name)
    else:
        assert outcome == expected, f"{name}: {outcome} in place of {expected}"
