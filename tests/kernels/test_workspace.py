"""Workspace limits, for every operator that has any."""

import re

from opwire_kernels.algorithms import Options
from opwire_kernels.errors import NoAlgorithmError
from opwire_kernels.ops.deform_conv.cpu.tiling import Pass, plan_tiles
from opwire_kernels.tensors import FLOAT32, spec
from tests.support.cases import all_cases

FRAME_UPSAMPLING = {"x": spec((1, 3, 1080, 1920), FLOAT32), "size": (2160, 3840)}


def least_workspace(backend, operator, arguments):
    """What a refusal asks for, or 0."""
    try:
        backend.plan(operator, Options(workspace_limit=0), **arguments)
    except NoAlgorithmError as refusal:
        return min(map(int, re.findall(r"needs (\d+) bytes", str(refusal))))
    return 0


def test_the_figure_in_a_refusal_is_enough(backend):
    calls = [(case.operator, case.arguments()) for case in all_cases()[::7]]
    for operator, arguments in [("resize", FRAME_UPSAMPLING), *calls]:
        least = least_workspace(backend, operator, arguments)
        assert (
            backend.plan(operator, Options(workspace_limit=least), **arguments).workspace <= least
        )


def test_no_limit_cuts_a_sample_into_a_million_chunks(backend):
    one = spec((1, 1, 1, 1), FLOAT32)
    call = {"x": one, "weight": one, "offset": spec((1, 2, 1001, 1001), FLOAT32), "padding": 500}
    assert least_workspace(backend, "deform_conv2d", call) > 1000


def test_wide_layers_keep_long_tiles_for_the_filter_gradient(cpu):
    x, offset = spec((1, 1024, 200, 200), FLOAT32), spec((1, 18, 200, 200), FLOAT32)
    call = {"x": x, "offset": offset, "grad": x, "weight_shape": (1024, 1024, 3, 3), "padding": 1}
    plan = cpu.plan("deform_conv2d_backward_filter", **call)
    assert plan_tiles(Pass.FILTER, plan.problem, plan.target).length > 100
