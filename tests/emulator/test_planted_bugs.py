"""The emulator passes each kernel while it is right, and catches it once it is not."""

import numpy as np
import pytest

from opwire_kernels.devices.cuda.kernel import by_value
from opwire_kernels.errors import DeviceFaultError
from opwire_kernels.tensors import spec
from tests.emulator.device import EmulatedGpu
from tests.emulator.planted import BUGS

TILE = 64
RAMP = np.arange(TILE, dtype=np.float32)


@pytest.fixture
def gpu():
    """A new device for each test, since a fault ends its process."""
    device = EmulatedGpu()
    yield device
    device.close()


def run(gpu, kernel, *arguments, blocks=1, threads=TILE, data=None):
    data = data or gpu.from_host(RAMP)
    values = [data, *map(by_value, arguments)]
    gpu.launch(BUGS.kernel(kernel), (blocks, 1, 1), (threads, 1, 1), values, shared=RAMP.nbytes)
    return gpu.to_host(data)


@pytest.mark.parametrize(
    ("kernel", "right", "wrong", "report"),
    [
        ("write_at", TILE - 1, TILE, "heap-buffer-overflow"),
        ("write_at", 0, -1, "heap-buffer-overflow"),
        ("read_at", TILE - 1, TILE, "heap-buffer-overflow"),
        ("write_shared_at", TILE - 1, TILE, "global-buffer-overflow"),
        ("write_dynamic_shared_at", TILE - 1, TILE, "heap-buffer-overflow"),
        ("write_local_at", 3, 4, "index 4 out of bounds"),
        ("load_vector_at", 4, 2, "misaligned address .* 16 byte alignment"),
        ("store_vector_at", 4, 2, "misaligned address .* 16 byte alignment"),
        ("multiply_in_32_bits", 2**15 - 1, 2**15, "signed integer overflow"),
        ("cast_quotient", 1, 0, "nan is outside the range"),
        ("shuffle_in_first_lanes", 32, 16, "divergent warp operation"),
        ("wait_in_first_threads", TILE, 32, "divergent __syncthreads"),
        ("wait_in_two_branches", TILE, 32, "divergent __syncthreads"),
    ],
)
def test_fault_ends_the_device_with_a_report(gpu, kernel, right, wrong, report):
    run(gpu, kernel, right)
    with pytest.raises(DeviceFaultError, match=report):
        run(gpu, kernel, wrong)
    with pytest.raises(DeviceFaultError):
        run(gpu, kernel, right)


@pytest.mark.parametrize("distance", [1, 32, TILE - 1])
@pytest.mark.parametrize("wait_to_read", [True, False])
@pytest.mark.parametrize("wait_to_write", [True, False])
def test_result_is_right_in_both_orders_only_with_both_barriers(
    gpu, distance, wait_to_read, wait_to_write
):
    right = []
    for gpu.reversed in (False, True):
        rotated = run(gpu, "rotate_twice", distance, wait_to_read, wait_to_write)
        right.append(np.array_equal(rotated, np.roll(RAMP, -2 * distance)))
    assert all(right) == (wait_to_read and wait_to_write)


@pytest.mark.parametrize("memory", ["shared", "dynamic_shared"])
def test_shared_memory_is_poisoned_anew_for_each_block(gpu, memory):
    data = run(gpu, f"fill_{memory}_in_first_blocks", 1, blocks=2, threads=1)
    np.testing.assert_array_equal(data[:2], [1, np.nan])


def test_new_global_memory_is_poisoned(gpu):
    np.testing.assert_array_equal(run(gpu, "accumulate"), RAMP + 1)
    assert np.isnan(run(gpu, "accumulate", data=gpu.allocate(spec(TILE, np.float32)))).all()


@pytest.mark.parametrize(
    ("dtype", "arguments"),
    [
        (np.float32, [np.int32(0)]),
        (np.float32, [np.uint64(0)]),
        (np.float32, [np.float64(0)]),
        (np.float32, [None]),
        (np.float32, []),
        (np.float32, [0, 0]),
        (np.float16, [0]),
        (np.int32, [0]),
    ],
)
def test_wrong_argument_types_are_refused(gpu, dtype, arguments):
    with pytest.raises(TypeError, match=r"write_at takes \['\*f4', 'i8'\]"):
        run(gpu, "write_at", *arguments, data=gpu.from_host(RAMP.astype(dtype)))


@pytest.mark.parametrize(
    ("grid", "block", "shared"),
    [
        ((0, 1, 1), (1, 1, 1), 0),
        ((2**31, 1, 1), (1, 1, 1), 0),
        ((1, 65536, 1), (1, 1, 1), 0),
        ((1, 1, 65536), (1, 1, 1), 0),
        ((1, 1, 1), (1025, 1, 1), 0),
        ((1, 1, 1), (32, 33, 1), 0),
        ((1, 1, 1), (1, 1, 65), 0),
        ((1, 1, 1), (1, 1, 1), (48 << 10) + 1),
    ],
)
def test_launches_past_the_limits_are_refused(gpu, grid, block, shared):
    kernel, arguments = BUGS.kernel("write_at"), [gpu.from_host(RAMP), np.int64(0)]
    gpu.launch(kernel, (1, 1, 1), (1024, 1, 1), arguments, 48 << 10)
    with pytest.raises(ValueError, match="invalid launch"):
        gpu.launch(kernel, grid, block, arguments, shared)
