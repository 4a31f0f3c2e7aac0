"""Long calls leave the device to others, whichever part of them is long."""

import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu import device as cpu_device
from opwire_kernels.tensors import FLOAT32, UINT8, spec
from tests.kernels.convert.cases import CASES, relayout
from tests.kernels.slicing import assert_sliced, check_a_block_at_a_time


def test_cuda_results_do_not_depend_on_the_slices(emulated, monkeypatch):
    cases = [case for case in CASES if "float32" in str(case)]
    check_a_block_at_a_time(emulated, monkeypatch, cases)


@pytest.mark.parametrize("dtype", ["float16", "int64"])
def test_a_huge_cast_is_launched_in_slices(dtype):
    assert_sliced("cast", x=spec(10 << 30, FLOAT32), dtype=dtype)


@pytest.mark.parametrize(
    ("shape", "source", "target"),
    [
        ((1, 3, 2**16, 2**16), "NCHW", "NHWC"),
        ((2**31, 2, 1, 3), "NCHW", "NHWC"),
        ((1, 2, 2, 2**29, 4), "NCHW4", "NHWCD4"),
    ],
)
def test_a_huge_relayout_is_launched_in_slices(shape, source, target):
    assert_sliced("relayout", x=spec(shape, FLOAT32), source=source, target=target)


def test_huge_cells_move_in_parts(cpu, monkeypatch):
    monkeypatch.setattr(cpu_device, "SLICE_SECONDS", -1)
    monkeypatch.setattr(cpu_device, "_MAX_PIECE_WORK", 1)
    call, pauses = relayout("NCHW4", "NHWCD4", (1, 8, 2, 1_000_003), UINT8), []
    cpu.check("relayout", **call)
    cpu.engine.run(cpu.plan("relayout", Options(), **call), [call["x"]], lambda: pauses.append(1))
    assert len(pauses) > 16  # There are four cells.
