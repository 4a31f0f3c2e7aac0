"""What is refused, and what planning costs."""

import re

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.errors import NoAlgorithmError, RejectedError
from opwire_kernels.layouts import LAYOUTS
from opwire_kernels.tensors import spec
from tests.kernels.resize.cases import FILTERS, call, label
from tests.support.backends import problem_of

BOTH = pytest.mark.parametrize("operator", ["resize", "resize_backward"])
IMAGES = (1, 3, 8, 6)
NO_FLAGS = ("nearest", "nearest-exact", "lanczos4")


@BOTH
@pytest.mark.parametrize(
    ("shape", "size", "options", "message"),
    [
        (IMAGES, 0, {}, "size is (0, 0); both values must be 1 or more"),
        (IMAGES, (4, -1), {}, "size is (4, -1); both values must be 1 or more"),
        (IMAGES, 4, {"mode": "trilinear"}, "mode is 'trilinear'; it must be 'nearest', "),
        (IMAGES, 4, {"layout": "HWC"}, "layout is 'HWC'; it must be 'NCHW', 'NHWC', "),
        (IMAGES, 4, {"align_corners": True, "antialias": True}, "both set; at most one may be"),
        ((1, 0, 8, 6), 4, {}, "has shape (1, 0, 8, 6); axis 1 must have length 1 or more"),
        ((0, 3, 0, 6), 4, {}, "has shape (0, 3, 0, 6); axis 2 must have length 1 or more"),
        ((8,), 4, {}, "has shape (8,); it must have 4 axes, [N, C, H, W]"),
        ((8, 6), 4, {}, "[None, None]"),
        ((8, 6), 4, {"layout": "NHWC"}, "[None, :, :, None]"),
        ((8, 6, 3), 4, {}, "[None], with layout='NHWC'"),
        ((3, 8, 6), 4, {"layout": "NHWC"}, "[None], with layout='NCHW'"),
        ((7, 8, 6), 4, {}, "For one sample, add the batch axis"),
        ((1, 2, 8, 6, 8), 4, {}, "For packed channels, pass layout='NCHW88'"),
        (IMAGES, 4, {"layout": "NCHW4"}, "For unpacked channels, pass layout='NCHW' or 'NHWC'"),
        ((1, 2, 8, 6, 4), 4, {"layout": "NCHW88"}, "it must be [N, C/8, H, W, 8]"),
    ],
)
def test_a_broken_rule_is_named(operator, shape, size, options, message):
    with pytest.raises(RejectedError, match=re.escape(message)):
        problem_of(operator, **call(operator, spec(shape, np.float32), size, **options))


@BOTH
@pytest.mark.parametrize(
    ("flag", "mode", "needed"),
    [
        *(("align_corners", mode, "'linear' or 'cubic'") for mode in (*NO_FLAGS, "area")),
        *(("antialias", mode, "'linear', 'cubic' or 'area'") for mode in NO_FLAGS),
    ],
)
def test_a_flag_needs_one_of_its_modes(operator, flag, mode, needed):
    message = f"{flag} is set with mode '{mode}'; it needs mode {needed}"
    arguments = call(operator, spec(IMAGES, np.float32), 4, mode=mode, **{flag: True})
    with pytest.raises(RejectedError, match=message):
        problem_of(operator, **arguments)


@pytest.mark.parametrize(
    ("operator", "dtype", "message"),
    [
        ("resize", np.float64, "pass x.astype('float32')"),
        ("resize", np.int32, "must be float32, float16, bfloat16, int8, uint8, int16 or uint16"),
        ("resize", np.int64, "For a label map or a mask, pass mode='nearest-exact'"),
        ("resize", np.bool_, "For a label map or a mask, pass mode='nearest-exact'"),
        ("resize_backward", np.float64, "pass grad.astype('float32')"),
        ("resize_backward", np.uint8, "uint8; it must be float32, float16 or bfloat16"),
    ],
)
def test_other_dtypes_are_refused(operator, dtype, message):
    with pytest.raises(RejectedError, match=re.escape(message)):
        problem_of(operator, **call(operator, spec(IMAGES, dtype), 4))


def test_a_shape_that_looks_like_another_layout_is_still_valid():
    problem = problem_of("resize", x=spec((1, 480, 640, 3), np.uint8), size=(5, 7))
    assert problem.result.shape == (1, 480, 5, 7)


@BOTH
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_an_empty_batch_gives_an_empty_result(backend, operator, layout):
    empty = np.empty(layout.shape(0, 8, 5, 6), np.float16)
    arguments = call(operator, empty, (2**20, 3), layout=layout.name)
    for options in (Options(), Options(algorithm="naive")):
        result = backend.run(operator, options, **arguments)
        assert (result.shape, result.dtype) == (layout.shape(0, 8, 2**20, 3), np.float16)


@BOTH
@pytest.mark.parametrize("options", FILTERS, ids=label)
def test_absurd_sizes_are_planned_in_full(backend, operator, options):
    """So that the server's limits can refuse them before anything is allocated."""
    for before, after in [((2, 3), (2**40, 2**40)), ((2**63 - 1, 5), (3, 2**63 - 1))]:
        source = spec((1, 1, *before), np.float32)
        plan = backend.plan(operator, **call(operator, source, after, **options))
        assert plan.problem.work >= plan.problem.result.size == after[0] * after[1]
        assert "naive" not in plan.usable_algorithms


@BOTH
@pytest.mark.parametrize("options", FILTERS, ids=label)
@pytest.mark.parametrize(
    ("before", "after"),
    [((8192, 8192), (1, 1)), ((1, 2**33), (1, 3)), ((2, 2**24), (2**24, 2)), ((1, 5), (1, 2**33))],
)
def test_extreme_ratios_cost_in_proportion(backend, operator, options, before, after):
    source = spec((1, 1, *before), np.float32)
    plan = backend.plan(operator, **call(operator, source, after, **options))
    elements = source.size + plan.problem.result.size
    assert plan.problem.work < 1500 * elements  # Most of that is the weights of a single long row.
    assert plan.workspace < elements // 2 + (20 << 20)


def test_a_pinned_algorithm_says_why_it_cannot_serve(backend):
    x = spec((1, 1, 300, 300), np.float32)
    with pytest.raises(NoAlgorithmError, match="'tiled' needs at most 128 taps along each axis"):
        backend.plan("resize", Options(algorithm="tiled"), x=x, size=1, mode="area")
