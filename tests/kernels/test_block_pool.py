import tracemalloc

import numpy as np
import pytest

from opwire_kernels.devices.block_pool import MIN_CACHED_BYTES
from opwire_kernels.devices.cpu import CpuDevice
from opwire_kernels.errors import OutOfMemoryError
from opwire_kernels.tensors import spec

LARGE = MIN_CACHED_BYTES
SLACK = 1 << 20


@pytest.fixture
def device():
    opened = CpuDevice(threads=1)
    tracemalloc.start()
    yield opened
    tracemalloc.stop()
    opened.close()


def allocate(device, size, **options):
    return device.allocate(spec(size, np.uint8), **options)


def held():
    return tracemalloc.get_traced_memory()[0]


def test_a_large_block_is_used_again_beside_small_ones(device):
    def call():
        small, large = allocate(device, 1 << 20), allocate(device, LARGE)
        found, large[0], small[0] = large[0], 7, 7
        return found

    call()
    assert held() >= LARGE
    assert call() == 7


@pytest.mark.parametrize(
    "view",
    [lambda device, x: x[5:].reshape(1, -1).view(np.int8), lambda device, x: device.read(x, 0, 9)],
)
def test_a_block_stays_taken_while_a_view_of_it_lives(device, view):
    survivor = view(device, allocate(device, LARGE))
    assert not np.shares_memory(allocate(device, LARGE), np.asarray(survivor))


@pytest.mark.parametrize("seed", range(3))
def test_the_cache_never_raises_the_peak(device, seed):
    random = np.random.default_rng(seed)
    live, peak = [], 0
    for size in random.choice([1 << 20, 9 << 20, LARGE, LARGE + 1, 3 * LARGE], 300):
        live = [tensor for tensor in live if random.random() < 0.7]
        live.append(allocate(device, int(size)))
        peak = max(peak, sum(tensor.nbytes for tensor in live))
        assert tracemalloc.get_traced_memory()[1] <= peak + SLACK


def test_small_stored_tensors_push_cached_blocks_out(device):
    allocate(device, LARGE)
    stored = [allocate(device, 1000, lasting=True) for _ in range(10)]
    assert sum(map(len, stored)) <= held() < SLACK


def test_idle_memory_goes_back(device):
    allocate(device, LARGE)
    device.release_idle_memory()
    assert held() < SLACK


def test_the_bound_outlives_a_failed_allocation(device):
    with pytest.raises(OutOfMemoryError):
        allocate(device, 1 << 59)
    before = held()  # NumPy reports the failed block too.
    for size in (LARGE, LARGE + 1):
        allocate(device, size)
    assert held() - before < LARGE + SLACK
