"""`CupyGpu` by itself, on the real CuPy."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cuda.gpu import Gemm, Matrices
from opwire_kernels.devices.selection import open_device
from opwire_kernels.engine import Engine
from opwire_kernels.errors import DeviceFaultError, DeviceUnavailableError, OutOfMemoryError
from opwire_kernels.selfcheck import withdraw_wrong_algorithms
from opwire_kernels.tensors import spec
from tests.emulator.planted import BUGS
from tests.mock_cuda import api, cublas
from tests.mock_cuda.card import GPU


def square(gpu, dtype=np.float32):
    a, c = (Matrices(gpu.from_host(np.eye(4, dtype=dtype)), row_stride=4) for _ in range(2))
    return Gemm(a, a, c, m=4, n=4, k=4)


def pad(gpu):
    engine, call = Engine(gpu), {"x": np.ones(2, np.float32), "pad_width": [(1, 0)]}
    (padded,) = engine.run_arrays(engine.plan_arrays("pad", call, Options()), call)
    return padded.tolist()


@pytest.mark.slow
def test_every_algorithm_passes_the_check_at_start_up_and_closing_releases_all(card, gpu):
    engine = Engine(gpu)
    withdraw_wrong_algorithms(engine)
    assert engine.withdrawn == {}
    assert card.counts["cublasGemm"]
    gpu.close()
    gpu.close()
    assert (card.handles, card.memory.used) == ({}, 0)


def test_events_are_reused(card, gpu):
    pad(gpu)
    before = card.counts["cudaEventCreate"]
    for _ in range(20):
        pad(gpu)
    assert card.counts["cudaEventCreate"] <= before + 2


def test_any_thread_may_call_whatever_device_it_was_on(gpu):
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(pad, gpu).result() == [0, 1, 1]
        other_thread.submit(cupy.cuda.runtime.setDevice, 0).result()
        assert other_thread.submit(pad, gpu).result() == [0, 1, 1]


@pytest.mark.parametrize(
    ("capability", "dtype", "asked", "compute_type"),
    [
        ((9, 0), np.float32, True, cublas.COMPUTE_32F_FAST_TF32),
        ((9, 0), np.float32, False, cublas.COMPUTE_32F),
        ((9, 0), np.float16, True, cublas.COMPUTE_32F),
        ((9, 0), np.float64, True, cublas.COMPUTE_64F),
        ((7, 5), np.float32, True, cublas.COMPUTE_32F),
    ],
)
def test_tf32_is_used_only_where_asked_and_possible(card, capability, dtype, asked, compute_type):
    card.capability = capability
    with contextlib.closing(open_device(f"cuda:{GPU}")) as gpu:
        gpu.gemm(square(gpu, dtype), tf32=asked)
    assert card.counts[f"compute type {compute_type}"] == 1


def test_a_missing_or_old_gpu_is_unavailable(card):
    with pytest.raises(DeviceUnavailableError, match="cuda:7"):
        open_device("cuda:7")
    card.capability = (7, 0)
    with pytest.raises(DeviceUnavailableError, match="sm_70; sm_75 is the least"):
        open_device(f"cuda:{GPU}")


def test_an_illegal_access_is_a_fault_in_every_later_call(gpu):
    product, tensor = square(gpu), gpu.allocate(spec(128, np.float32))
    launch = functools.partial(
        gpu.launch, BUGS.kernel("write_at"), (1, 1, 1), (1, 1, 1), [tensor, np.int64(1 << 30)], 0
    )
    launch()
    for call in (gpu.synchronize, launch, lambda: gpu.gemm(product, tf32=False), lambda: pad(gpu)):
        with pytest.raises(DeviceFaultError, match="illegal memory access"):
            call()


def test_running_out_of_memory_fails_one_allocation(gpu):
    with pytest.raises(OutOfMemoryError):
        gpu.allocate(spec(gpu.memory + 1, np.uint8))
    assert pad(gpu) == [0, 1, 1]


def test_cublas_out_of_memory_empties_the_cache_for_the_next_call(card, gpu):
    product, used = square(gpu), card.memory.used
    gpu.allocate(spec(1 << 30, np.uint8))
    card.refusals["cublasGemm"] = cublas.ALLOC_FAILED
    with pytest.raises(OutOfMemoryError):
        gpu.gemm(product, tf32=False)
    assert card.memory.used == used


@pytest.mark.parametrize(
    ("status", "expected"),
    [(api.OUT_OF_MEMORY, OutOfMemoryError), (701, cupy.cuda.driver.CUDADriverError)],
)
def test_a_refused_launch_fails_only_its_call(card, gpu, status, expected):
    card.refusals["cuLaunchKernel"] = status
    with pytest.raises(expected):
        pad(gpu)
    card.refusals.clear()
    assert pad(gpu) == [0, 1, 1]
