import subprocess
import sys

import numba
import numpy as np
import pytest

from opwire_kernels.devices.cpu.floats import narrow, numeric, widen
from opwire_kernels.tensors import BFLOAT16, FLOAT16
from tests.support.servers import ROOT, child_environment


@numba.njit
def widen_all(source, target):
    for i in range(source.size):
        target[i] = widen(source[i])


@numba.njit
def narrow_all(source, target):
    for i in range(source.size):
        target[i] = narrow(source[i], target)


def assert_same_numbers(got, expected):
    got, expected = got.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(expected))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_sixteen_bit_floats_convert_as_numpy_does(dtype):
    every_value = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide = np.empty(every_value.size, np.float32)
    widen_all(numeric(every_value), wide)
    assert_same_numbers(wide, every_value)

    # Each tie between two neighbours, and the floats on either side of it.
    ties = np.arange(1 << 20, dtype=np.uint32) << np.uint32(12)
    floats = np.concatenate([ties - np.uint32(1), ties, ties + np.uint32(1)]).view(np.float32)
    narrowed = np.empty(floats.size, dtype)
    narrow_all(floats, numeric(narrowed))
    assert_same_numbers(narrowed, floats.astype(dtype))


@pytest.mark.slow
def test_a_processor_without_float16_instructions_converts_alike():
    tests = [
        f"{__file__}::test_sixteen_bit_floats_convert_as_numpy_does[float16]",
        "tests/kernels/resize/test_values.py::test_every_sixteen_bit_value_survives_a_sum[cpu-float16]",
    ]
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests],
        env=child_environment(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=""),
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "2 passed" in finished.stdout, finished.stdout + finished.stderr
