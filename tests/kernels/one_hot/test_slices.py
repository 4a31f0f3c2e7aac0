"""Long calls leave the device to others, whichever part of them is long."""

import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cuda.gpu import GpuRun
from opwire_kernels.engine import Engine
from opwire_kernels.errors import RejectedError
from opwire_kernels.tensors import FLOAT32, INT32, spec
from tests.kernels.one_hot.cases import CASES, arguments
from tests.kernels.slicing import assert_sliced, check_a_block_at_a_time
from tests.stress.counting_gpu import CountingGpu


def test_cuda_results_do_not_depend_on_the_slices(emulated, monkeypatch):
    cases = [case for case in CASES if "float32-int32" in str(case)]
    check_a_block_at_a_time(emulated, monkeypatch, cases)


def test_the_first_bad_index_of_all_slices_is_named(emulated, monkeypatch):
    monkeypatch.setattr(GpuRun, "SLICE_WORK", 1)
    call = arguments((1031, 13), 1, FLOAT32, INT32, with_values=False)
    call["index"][[700, 1000]] = 13, -1
    with pytest.raises(RejectedError, match=r"index\[700\] is 13;"):
        emulated.run("indexing_one_hot", **call)


@pytest.mark.parametrize(
    ("outer", "length", "inner"), [(2**32, 1, 1), (1, 2, 2**31), (2, 2**32, 1)]
)
def test_huge_calls_are_launched_in_slices(outer, length, inner):
    x, index = spec((outer, length, inner), FLOAT32), spec((outer, inner), INT32)
    assert_sliced("indexing_one_hot", x=x, index=index, axis=1)
    values = spec((outer, 1, inner), FLOAT32)
    assert_sliced("indexing_set_one_hot", x=x, index=index, values=values, axis=1)


def test_setting_one_element_accounts_for_its_copy():
    """The server queues calls until their accounted work fills a turn."""
    gpu, expected_seconds = CountingGpu(), []
    gpu.expect = lambda pace, seconds: expected_seconds.append(seconds)
    inputs = spec((1, 2**26), FLOAT32), spec(1, INT32), spec((1, 1), FLOAT32)
    engine = Engine(gpu)
    plan = engine.plan("indexing_set_one_hot", inputs, {"axis": 1}, Options())
    engine.queue(plan, [gpu.allocate(tensor) for tensor in inputs], lambda: None, [])
    assert sum(expected_seconds) > 0.001
