"""A product can pause along whichever axis is long, and stays right when it does."""

import tracemalloc

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu import device as cpu_device
from opwire_kernels.engine import Engine
from opwire_kernels.tensors import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, spec
from tests.kernels.matmul.cases import CASES, arguments
from tests.kernels.slicing import check_a_block_at_a_time
from tests.stress.hold_search import finds_on_gpu
from tests.stress.odd_calls import OddCall

DTYPES = (FLOAT32, FLOAT16, FLOAT64, INT8, BOOL)


def one_long_axis(length):
    side, edge = round(length ** (1 / 2)), round(length ** (1 / 4))
    return {
        "m": ((length, 2), (2, 2)),
        "n": ((2, 2), (2, length)),
        "k": ((2, length), (length, 2)),
        "batch": ((length, 1, 2), (length, 2, 1)),
        "square": ((side, side), (side, side)),
        "broadcast": ((edge, 1, edge, 1, 2, 2), (edge, 1, edge, 2, 2)),
    }


@pytest.mark.parametrize("axis", one_long_axis(1))
@pytest.mark.parametrize("dtype", DTYPES)
def test_no_launch_is_long(dtype, axis):
    x1, x2 = (spec(shape, dtype) for shape in one_long_axis(1 << 30)[axis])
    finds = list(finds_on_gpu(OddCall("matmul", {"x1": x1, "x2": x2})))
    assert finds
    assert [str(find) for find in finds if find.is_over] == []


@pytest.mark.parametrize("axis", one_long_axis(1))
def test_the_cpu_pauses_and_needs_little_beside_its_workspace(monkeypatch, axis):
    monkeypatch.setattr(cpu_device, "SLICE_SECONDS", -1)
    engine, pauses = Engine(cpu_device.CpuDevice(threads=1)), []
    x1, x2 = (np.ones(shape, FLOAT16) for shape in one_long_axis(1 << 19)[axis])
    plan = engine.plan_arrays("matmul", {"x1": x1, "x2": x2}, Options(workspace_limit=1 << 20))
    engine.run(plan, [x1, x2])  # Loads what it needs.
    tracemalloc.start()
    try:
        (y,) = engine.run(plan, [x1, x2], lambda: pauses.append(1))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(pauses) >= 8
    assert peak <= y.nbytes + plan.workspace + (256 << 10)


@pytest.mark.parametrize("axis", one_long_axis(1))
@pytest.mark.parametrize("dtype", DTYPES)
def test_results_are_right_when_every_axis_is_cut(backend, monkeypatch, dtype, axis):
    monkeypatch.setattr("opwire_kernels.devices.cuda.products._MOST_BLOCK_COST", 100_000)
    monkeypatch.setattr("opwire_kernels.devices.cuda.products._FLOAT64_COST", 1)
    monkeypatch.setattr(cpu_device, "SLICE_SECONDS", -1)
    monkeypatch.setattr(backend.engine, "_workspace_budget", 0)
    backend.check("matmul", **arguments(one_long_axis(3001)[axis], dtype))


def test_integers_do_not_depend_on_the_slices(emulated, monkeypatch):
    check_a_block_at_a_time(
        emulated, monkeypatch, [case for case in CASES if "-int16-" in str(case)]
    )
