"""Long calls leave the device to others, whichever part of them is long."""

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu import device as cpu_device
from opwire_kernels.ops.padding import cpu as cpu_padding
from opwire_kernels.tensors import spec
from tests.kernels.padding.cases import CASES, padded_shape
from tests.kernels.slicing import assert_sliced, check_a_block_at_a_time
from tests.support.backends import problem_of

HUGE = {
    "one row": ((2**33,), [(3, 3)], "reflect"),
    "one border": ((1,), [(2**33, 0)], "replicate"),
    "short rows": ((2**31, 2), [(1, 1), (1, 1)], "constant"),
    "every axis": ((9,) * 7, [(8, 8)] * 7, "reflect"),
    "long corners": ((300, 300, 2**16), [(31, 31), (31, 31), (0, 0)], "replicate"),
}


@pytest.mark.slow
def test_cuda_results_do_not_depend_on_the_slices(emulated, monkeypatch):
    cases = [case for case in CASES if "pixels-float32" in str(case)]
    check_a_block_at_a_time(emulated, monkeypatch, cases)


@pytest.mark.parametrize("label", HUGE)
def test_huge_calls_are_launched_in_slices(label):
    shape, pad_width, mode = HUGE[label]
    call = {"pad_width": pad_width, "mode": mode}
    assert_sliced("pad", x=spec(shape, "float32"), **call)
    counts = assert_sliced(
        "pad_backward", grad=spec(padded_shape(shape, pad_width), "float32"), **call
    )
    assert max(most.thread_work for most in counts.values()) < 1 << 16


def test_work_counts_the_finding_of_short_rows():
    pad_width = [(1, 1)] * 6 + [(0, 1)]
    problem = problem_of("pad", x=spec((8,) * 6 + (1,), "uint8"), pad_width=pad_width)
    assert problem.work > 10 * problem.padded.size


@pytest.mark.parametrize(
    ("algorithm", "kernel", "shape", "pad_width", "mode"),
    [
        ("gather", "gather_rows", (90, 90, 40), [(30, 30), (30, 30), (0, 0)], "replicate"),
        ("gather", "gather_rows", (3,) * 5 + (300,), [(1, 1)] * 5 + [(0, 0)], "reflect"),
        ("gather", "gather_rows", (7,) * 4 + (99,), [(4, 4)] * 4 + [(0, 0)], "symmetric"),
        ("gather", "gather_rows", (7,) * 4 + (99,), [(6, 2)] * 4 + [(0, 0)], "wrap"),
        ("fold_borders", "fold_borders", (900, 1000), [(0, 255), (0, 0)], "replicate"),
    ],
)
def test_long_sums_get_short_pieces(cpu, monkeypatch, algorithm, kernel, shape, pad_width, mode):
    """The clock cannot help here: it has seen only short sums when a piece meets long ones."""
    most_work, terms, run = 10_000, [], getattr(cpu_padding, kernel)
    monkeypatch.setattr(cpu_device, "_MAX_PIECE_WORK", most_work)
    monkeypatch.setattr(cpu_device, "_PIECE_SECONDS", 1000)
    grad = np.ones(padded_shape(shape, pad_width), np.float32)

    def count_terms(start, stop, source, target, *rest):
        run(start, stop, source, target, *rest)
        if source.size == grad.size:  # Only a first pass sums ones.
            terms.append(target[start:stop].sum(dtype=float))

    monkeypatch.setattr(cpu_padding, kernel, count_terms)
    cpu.run("pad_backward", Options(algorithm), grad=grad, pad_width=pad_width, mode=mode)
    assert sum(terms) == grad.size
    assert max(terms) < 1.2 * most_work
