import re

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.errors import NoAlgorithmError, RejectedError
from opwire_kernels.tensors import spec
from tests.kernels.padding.cases import MODES
from tests.support.backends import problem_of

DIRECTIONS = pytest.mark.parametrize(("operator", "name"), [("pad", "x"), ("pad_backward", "grad")])


def refused(message):
    return pytest.raises(RejectedError, match=re.escape(message))


@DIRECTIONS
@pytest.mark.parametrize(
    ("shape", "pad_width", "message"),
    [
        ((), [], "{} has shape (), of rank 0; its rank must be 1 to 7"),
        ((1,) * 8, [(0, 0)] * 8, "of rank 8; its rank must be 1 to 7"),
        (
            (5, 5),
            [(1, 1)],
            "pad_width has length 1; it must hold one (front, back) pair for each axis of {}",
        ),
        ((5,), [(1, 1)] * 2, "pad_width has length 2"),
        ((5, 5), [1, 1], "pad_width[0] is 1; it must be a (front, back) pair"),
        ((5,), [(1, 1, 1)], "pad_width[0] is (1, 1, 1); it must be a (front, back) pair"),
        ((5, 5), [(0, 0), (1, -1)], "pad_width[1] is (1, -1); both widths must be 0 or more"),
        ((5, 0), [(0, 0), (0, 0)], "{} has shape (5, 0); axis 1 must have length 1 or more"),
        ((0, 5), [(1, 0), (0, 0)], "{} has shape (0, 5); axis 0 must have length 1 or more"),
    ],
)
def test_bad_shapes_and_widths(operator, name, shape, pad_width, message):
    with refused(message.format(name)):
        problem_of(operator, **{name: spec(shape, "float32")}, pad_width=pad_width)


@DIRECTIONS
def test_unknown_mode(operator, name):
    choices = "'constant', 'replicate', 'reflect', 'symmetric', 'wrap' or 'edge'"
    with refused(f"mode is 'mean'; it must be {choices}"):
        problem_of(operator, **{name: spec(5, "float32")}, pad_width=[(1, 1)], mode="mean")


@pytest.mark.parametrize(
    ("operator", "name", "dtype"), [("pad", "x", "uint32"), ("pad_backward", "grad", "int32")]
)
def test_unlisted_dtype(operator, name, dtype):
    with refused(f"{name} has dtype {dtype}; it must be float32"):
        problem_of(operator, **{name: spec(5, dtype)}, pad_width=[(1, 1)])


@pytest.mark.parametrize("widths", [(2, 0), (0, 2)])
@pytest.mark.parametrize(
    ("operator", "name", "length"), [("pad", "x", 2), ("pad_backward", "grad", 4)]
)
def test_reflection_as_wide_as_the_axis(operator, name, length, widths):
    with refused(
        f"pad_width[0] is {widths}; in mode 'reflect' both widths must be less than 2, "
        "the unpadded length of axis 0"
    ):
        problem_of(operator, **{name: spec(length, "float32")}, pad_width=[widths], mode="reflect")


@pytest.mark.parametrize("mode", ["symmetric", "wrap"])
@pytest.mark.parametrize("widths", [(3, 0), (0, 3)])
@pytest.mark.parametrize(
    ("operator", "name", "length"), [("pad", "x", 2), ("pad_backward", "grad", 5)]
)
def test_border_wider_than_the_axis(operator, name, length, widths, mode):
    with refused(
        f"pad_width[0] is {widths}; in mode '{mode}' both widths must be at most 2, "
        "the unpadded length of axis 0"
    ):
        problem_of(operator, **{name: spec(length, "float32")}, pad_width=[widths], mode=mode)


def test_gradient_with_nothing_between_its_borders():
    with refused("pad_width[0] is (2, 2); the two must add up to less than 4, the length of axis"):
        problem_of("pad_backward", grad=spec(4, "float32"), pad_width=[(2, 2)])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", 300),
        ("uint8", -1),
        ("int8", 128),
        ("int16", 0.5),
        ("int32", np.nan),
        ("int32", np.inf),
        ("int64", 2.0**63),
    ],
)
def test_value_that_an_integer_array_cannot_hold(dtype, value, mode):
    limits = np.iinfo(dtype)
    with refused(f"value is {value}; it must be a whole number from {limits.min} to {limits.max}"):
        problem_of("pad", x=spec(5, dtype), pad_width=[(1, 1)], mode=mode, value=value)


def test_absurd_sizes_are_planned_without_being_allocated(backend):
    widths = [(0, 2**62)] * 7
    forward = backend.engine.plan(
        "pad", [spec((1,) * 7, "uint8")], {"pad_width": widths}, Options()
    )
    assert forward.problem.work > 2**434
    grad, parameters = spec((2**62 + 1,) * 7, "float32"), {"pad_width": widths, "mode": "replicate"}
    backward = backend.engine.plan("pad_backward", [grad], parameters, Options())
    assert backward.algorithm_name == "fold_borders"


def test_wide_replicated_borders_need_workspace(backend):
    call = {"grad": np.ones(5000, np.float32), "pad_width": [(0, 4999)], "mode": "replicate"}
    assert backend.algorithms("pad_backward", **call) == ["fold_borders"]
    with pytest.raises(NoAlgorithmError, match="'gather' serves replicated borders that make sums"):
        backend.plan("pad_backward", Options(workspace_limit=0), **call)


@pytest.mark.parametrize(("length", "algorithm"), [(2**30 - 2, "row_copy"), (2**30, "row_copy_64")])
def test_cuda_indices_widen_for_large_tensors(emulated, length, algorithm):
    plan = emulated.engine.plan("pad", [spec(length, "uint8")], {"pad_width": [(1, 1)]}, Options())
    assert plan.algorithm_name == algorithm
