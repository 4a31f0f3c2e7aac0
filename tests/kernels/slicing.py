"""Helpers for testing that launch code cuts a long call into slices."""

from opwire_kernels.devices.cuda.gpu import GpuRun
from tests.stress.hold_meters import count_on_gpu
from tests.stress.odd_calls import OddCall


def check_a_block_at_a_time(emulated, monkeypatch, cases):
    """Every launch has one block, so every block but the first needs its slice's start."""
    monkeypatch.setattr(GpuRun, "SLICE_WORK", 1)
    emulated.device.largest_grids.clear()
    for case in cases:
        emulated.check(case.operator, **case.arguments())
    assert set(emulated.device.largest_grids.values()) == {1}


def assert_sliced(operator, **arguments):
    """Runs nothing, so tensors are TensorSpecs of any size. Returns each algorithm's counts."""
    counts = dict(count_on_gpu(OddCall(operator, arguments, "zeros")))
    assert counts
    for algorithm, most in counts.items():
        assert most.slices < 1, algorithm
    return counts
