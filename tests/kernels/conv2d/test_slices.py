"""A convolution can pause along whichever axis is long, and stays right when it does."""

import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.tensors import FLOAT16, FLOAT32, spec
from tests.kernels.conv2d.cases import CASES, layer
from tests.kernels.slicing import check_a_block_at_a_time
from tests.stress.hold_search import finds_on_gpu
from tests.stress.odd_calls import OddCall

LONG, SIDE = 1 << 30, 1 << 15
ONE_LONG_AXIS = {
    "batch": ((LONG, 1, 1, 1), (1, 1, 1, 1)),
    "channels": ((1, LONG, 1, 1), (1, LONG, 1, 1)),
    "filters": ((1, 1, 1, 1), (LONG, 1, 1, 1)),
    "groups": ((1, LONG, 1, 1), (LONG, 1, 1, 1)),
    "image": ((1, 1, SIDE, SIDE), (1, 1, 31, 31)),
    "taps": ((1, 1, SIDE, SIDE), (1, 1, SIDE, SIDE)),
    "weights": ((64, SIDE, 8, 8), (SIDE, SIDE, 1, 1)),
}


@pytest.mark.parametrize("axis", ONE_LONG_AXIS)
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16])
def test_no_launch_is_long(dtype, axis):
    x, weight = (spec(shape, dtype) for shape in ONE_LONG_AXIS[axis])
    finds = list(finds_on_gpu(OddCall("conv2d", {"x": x, "weight": weight})))
    assert finds
    assert [str(find) for find in finds if find.is_over] == []


def test_cuda_results_do_not_depend_on_the_slices(emulated, monkeypatch):
    monkeypatch.setattr("opwire_kernels.devices.cuda.products._MOST_BLOCK_COST", 100_000)
    check_a_block_at_a_time(emulated, monkeypatch, [c for c in CASES if "float32" in str(c)])


def test_cpu_columns_are_right_when_taps_and_channels_are_cut(cpu, monkeypatch):
    monkeypatch.setattr("opwire_kernels.ops.deform_conv.cpu.sampling._PART_VECTORS", 16)
    call = layer(FLOAT32, (2, 44, 6, 7), 9, size=(2, 3), padding=1)
    assert "tiles" in cpu.algorithms("conv2d", **call)
    cpu.check("conv2d", **call)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16])
def test_a_small_budget_takes_a_batch_in_uneven_parts(backend, monkeypatch, dtype):
    call = layer(dtype, (7, 16, 13, 11), 12, groups=2, padding=1)
    usual = backend.plan("conv2d", **call).workspace
    monkeypatch.setattr(backend.engine, "_workspace_budget", 0)
    assert backend.plan("conv2d", **call).workspace < usual
    backend.check("conv2d", **call)


def test_a_large_batch_keeps_to_a_workspace_limit(backend):
    call = {"x": spec((4096, 64, 56, 56), FLOAT16), "weight": spec((64, 64, 3, 3), FLOAT16)}
    assert 0 < backend.plan("conv2d", Options(workspace_limit=8 << 20), **call).workspace <= 8 << 20
