"""The CuPy adapter's own code, run on stand-ins for the functions that need a driver."""

import functools
import inspect
import re
import runpy
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.gpu import Gemm, Matrices
from opwire_kernels.devices.kernel import SOURCE_ROOT
from opwire_kernels.engine import Engine
from opwire_kernels.errors import DeviceFaultError, DeviceUnavailableError, OutOfMemoryError
from opwire_kernels.selfcheck import withdraw_wrong_algorithms
from opwire_kernels.tensors import spec
from tests.emulator import build
from tests.emulator import cublas_stand_in as blas
from tests.emulator.planted import BUGS

nvrtc = pytest.importorskip("opwire_kernels.devices.nvrtc", reason="CuPy is not installed")
cupy = pytest.importorskip("cupy")
libraries = pytest.importorskip("cupy_backends.cuda.libs")
cuda = pytest.importorskip("tests.emulator.cuda_stand_in")


def functions_of(stand_in):
    members = inspect.getmembers(stand_in, inspect.ismethod)
    return {name: function for name, function in members if not name.startswith("_")}


def compile_for_emulator(module, compute_capability):
    symbols = {name: str(number) for number, name in enumerate(module.kernels)}
    return SimpleNamespace(code=bytes(build.module_library(module)), symbols=symbols)


@pytest.fixture
def card(monkeypatch):
    """Its `open` makes the adapter. Constants and error classes stay CuPy's where they can."""
    card = cuda.Card()
    card.cublas = blas.Cublas(card)
    for module, stand_in in [(cupy.cuda.runtime, cuda.Runtime), (cupy.cuda.driver, cuda.Driver)]:
        for name, function in functions_of(stand_in(card)).items():
            monkeypatch.setattr(module, name, function)
    monkeypatch.setattr(cupy.cuda.driver, "CUDADriverError", cuda.DriverError)
    monkeypatch.setattr(cupy.cuda, "Stream", functools.partial(cuda.Stream, card))
    monkeypatch.setattr(cupy.cuda, "MemoryPool", functools.partial(cuda.MemoryPool, card))
    monkeypatch.setattr(nvrtc, "compile_module", compile_for_emulator)
    card.cublas_module = SimpleNamespace(
        **functions_of(card.cublas), **blas.CONSTANTS, CUBLASError=blas.CublasError
    )
    monkeypatch.setitem(vars(libraries), "cublas", card.cublas_module)
    # A private copy of the module, so that no other test meets the stand-ins.
    card.open = runpy.run_path(SOURCE_ROOT / "devices/cupy_gpu.py")["CupyGpu"]
    yield card
    card.worker.close()


@pytest.fixture
def gpu(card):
    return card.open(cuda.GPU)


def square(gpu, dtype=np.float32):
    a, c = (Matrices(gpu.from_host(np.eye(4, dtype=dtype)), row_stride=4) for _ in range(2))
    return Gemm(a, a, c, m=4, n=4, k=4)


def pad(gpu):
    engine, call = Engine(gpu), {"x": np.ones(2, np.float32), "pad_width": [(1, 0)]}
    (padded,) = engine.run_arrays(engine.plan_arrays("pad", call, Options()), call)
    return padded.tolist()


def assert_same_parameters(stand_in, module):
    for name, function in functions_of(stand_in).items():
        # Cython writes the signature into the first line of the docstring.
        declared = re.match(rf"{name}\((.*)\)", getattr(module, name).__doc__)[1]
        parameters = [parameter.split()[-1] for parameter in declared.split(",") if parameter]
        assert list(inspect.signature(function).parameters) == parameters, name


def test_stand_ins_take_the_parameters_of_the_real_runtime_and_driver():
    assert_same_parameters(cuda.Runtime(None), cupy.cuda.runtime)
    assert_same_parameters(cuda.Driver(None), cupy.cuda.driver)
    assert "non_blocking" in inspect.signature(cupy.cuda.Stream).parameters


def test_stand_in_takes_the_parameters_and_constants_of_the_real_cublas():
    try:
        real = libraries.cublas
    except ImportError:
        pytest.skip("cuBLAS is not installed")
    assert_same_parameters(blas.Cublas(None), real)
    assert {name: getattr(real, name) for name in blas.CONSTANTS} == blas.CONSTANTS


def test_every_algorithm_passes_the_check_at_start_up_and_closing_releases_all(card, gpu):
    engine = Engine(gpu)
    withdraw_wrong_algorithms(engine)
    assert engine.withdrawn == {}
    assert card.cublas.compute_types
    gpu.close()
    gpu.close()
    assert (card.handles, card.free_bytes) == ({}, gpu.memory)


def test_copies_longer_than_the_staging_buffer_arrive_whole(gpu):
    data = np.random.default_rng(0).bytes((5 << 20) + 3)
    tensor = gpu.allocate(spec(len(data) + 7, np.uint8))
    gpu.write(tensor, 7, memoryview(data))
    assert gpu.read(tensor, 9, len(data) - 2) == data[2:]


def test_any_thread_may_call_whatever_device_it_was_on(card, gpu):
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(pad, gpu).result() == [0, 1, 1]
        other_thread.submit(cupy.cuda.runtime.setDevice, 0).result()
        assert other_thread.submit(pad, gpu).result() == [0, 1, 1]


@pytest.mark.parametrize(
    ("capability", "dtype", "asked", "compute_type"),
    [
        ((9, 0), np.float32, True, "CUBLAS_COMPUTE_32F_FAST_TF32"),
        ((9, 0), np.float32, False, "CUBLAS_COMPUTE_32F"),
        ((9, 0), np.float16, True, "CUBLAS_COMPUTE_32F"),
        ((7, 5), np.float32, True, "CUBLAS_COMPUTE_32F"),
    ],
)
def test_tf32_is_used_only_where_asked_and_possible(card, capability, dtype, asked, compute_type):
    card.capability = capability
    gpu = card.open(cuda.GPU)
    gpu.gemm(square(gpu, dtype), tf32=asked)
    assert card.cublas.compute_types == [blas.CONSTANTS[compute_type]]


def test_a_missing_or_old_gpu_is_unavailable(card):
    with pytest.raises(
        DeviceUnavailableError, match="cuda:7 cannot be opened: cudaErrorInvalidDev"
    ):
        card.open(7)
    card.capability = (7, 0)
    with pytest.raises(DeviceUnavailableError, match="sm_70; sm_75 is the least"):
        card.open(cuda.GPU)


def test_an_illegal_access_is_a_fault_in_every_later_call(gpu):
    product, tensor = square(gpu), gpu.allocate(spec(8, np.float32))
    launch = functools.partial(
        gpu.launch, BUGS.kernel("write_at"), (1, 1, 1), (1, 1, 1), [tensor, np.int64(8)], 0
    )
    launch()
    for call in (gpu.synchronize, launch, lambda: gpu.gemm(product, tf32=False), lambda: pad(gpu)):
        with pytest.raises(DeviceFaultError, match="illegal memory access"):
            call()
    gpu.close()


def test_running_out_of_memory_fails_one_allocation(gpu):
    with pytest.raises(OutOfMemoryError):
        gpu.allocate(spec(gpu.memory + 1, np.uint8))
    assert pad(gpu) == [0, 1, 1]


def test_one_pool_gets_the_idle_memory_of_the_other(card, gpu):
    card.free_bytes = 1000
    gpu.allocate(spec(1000, np.uint8))
    assert gpu.allocate(spec(1000, np.uint8), lasting=True).nbytes == 1000


def failing_with(error):
    def fail(*arguments):
        raise error

    return fail


def test_cublas_out_of_memory_empties_the_pools_for_the_next_call(card, gpu):
    product, free_bytes = square(gpu), card.free_bytes
    gpu.allocate(spec(1000, np.uint8))
    card.cublas_module.gemmStridedBatchedEx = failing_with(blas.CublasError(blas.ALLOC_FAILED))
    with pytest.raises(OutOfMemoryError):
        gpu.gemm(product, tf32=False)
    assert card.free_bytes == free_bytes


@pytest.mark.parametrize(
    ("status", "expected"), [(cuda.OUT_OF_MEMORY, OutOfMemoryError), (701, cuda.DriverError)]
)
def test_a_refused_launch_fails_only_its_call(gpu, monkeypatch, status, expected):
    with monkeypatch.context() as patch:
        patch.setattr(cupy.cuda.driver, "launchKernel", failing_with(cuda.DriverError(status)))
        with pytest.raises(expected):
            pad(gpu)
    assert pad(gpu) == [0, 1, 1]
