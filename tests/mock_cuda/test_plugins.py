"""Plug-ins on a GPU: CuPy's own array functions, on the server's stream and in its memory.

The mock refuses any work on the null stream, so every test here also shows that none goes there.
"""

import contextlib
import threading

import numpy as np
import pytest

import opwire
import opwire_kernels as kernels
from opwire_kernels import testing
from opwire_kernels.devices.selection import open_device
from opwire_kernels.tensors import ALL_DTYPES
from opwire_server._frontend import rpc
from opwire_server._scheduling import launcher
from tests.mock_cuda.card import GPU
from tests.mock_cuda.test_waits import counting
from tests.plugins import acme
from tests.support.servers import wait_until

# isort: split
import cupy

MIB = 1 << 20
X = np.random.default_rng(0).standard_normal((5, 70), np.float32)
BORDER = [(1, 0), (0, 2)]


@kernels.operator("mock.row_sums", shapes=lambda x: kernels.TensorSpec(x.shape[:1], x.dtype))
def row_sums(xp, x):
    return x.sum(axis=1)


@kernels.operator("mock.flip", shapes=lambda x: kernels.TensorSpec(x.shape[::-1], x.dtype))
def flip(xp, x):
    return x.T


@kernels.operator("mock.fresh", shapes=acme.like)
def fresh(xp, x):
    """No other test compiles this kernel."""
    return xp.ElementwiseKernel("T x", "T y", "y = x + x", "compiled_late")(x)


@kernels.operator("mock.one_by_one", shapes=acme.like, workspace=lambda x: MIB)
def one_by_one(xp, x, *, keep: bool):
    kept = []
    for _ in range(8):
        kept = [*kept * keep, xp.empty(MIB // 2, "uint8")]
    return x


@kernels.operator("mock.like_a_sort", shapes=acme.like)
def like_a_sort(xp, x):
    """Fails as CuPy's sorts do when they get no memory. They do not run on the mock."""
    with contextlib.suppress(MemoryError):
        return xp.empty(MIB, "uint8")
    raise MemoryError("std::bad_alloc")


@kernels.operator("mock.stray", shapes=acme.like)
def stray(xp, x):
    source = 'extern "C" __global__ void stray(float* x) { x[1 << 28] = 0; }'
    xp.RawKernel(source, "stray")((1,), (1,), (x,))
    return x


@kernels.operator("mock.two_faced", shapes=acme.like)
def two_faced(xp, x):
    return x if xp is np else x * 2


@pytest.fixture
def ann(lab, whole_turns):
    lab.start(plugins=f"{acme.__name__},{__name__}")
    return lab.client("ann")


def shrunk(x, level=1.0):
    return acme.shrink(np, x, level=level)


def test_it_takes_its_place_among_the_servers_kernels(ann, either_order):
    graph = ann.graph()
    value = graph.call("acme.shrink", graph.pad(X, BORDER, value=3), level=0.5)
    result = graph.run(graph.pad(value, BORDER))
    expected = np.pad(shrunk(np.pad(X, BORDER, constant_values=3), 0.5), BORDER)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_it_follows_the_chunks_of_its_input_and_those_of_its_result_follow_it(ann, either_order):
    x = np.random.default_rng(0).integers(256, size=(5, MIB), dtype=np.uint8)
    assert np.array_equal(ann.call("acme.head", x, rows=4), x[:4])


def test_work_on_the_null_stream_shows(card, lab, ann, monkeypatch):
    device = lab.server.pipeline.engine.device
    monkeypatch.setattr(device, "_as_current_stream", cupy.cuda.Stream.null)
    with pytest.raises(opwire.Internal):
        ann.call("acme.shrink", X)
    assert "not the default one" in card.mistakes.pop()


def test_a_repeated_call_waits_once_and_asks_the_driver_for_nothing(card, ann):
    for _ in range(2):
        with counting(card) as made:
            np.testing.assert_array_equal(ann.call("acme.shrink", X), shrunk(X))
    assert made["cuLaunchKernel"] == 5
    assert (made["cudaMalloc"], made["cuModuleLoadData"], made["waits"]) == (0, 0, 1)
    card.thread.device = GPU
    assert cupy.get_default_memory_pool().total_bytes() == 0


def test_compiling_holds_up_no_other_call(lab, ann, monkeypatch):
    compiling, go_on = threading.Event(), threading.Event()
    compile_module = cupy.cuda.compiler._compile_module_with_cache

    def compile_slowly(source, *arguments, **options):
        if "compiled_late" in source:
            compiling.set()
            assert go_on.wait(60)
        return compile_module(source, *arguments, **options)

    monkeypatch.setattr(cupy.cuda.compiler, "_compile_module_with_cache", compile_slowly)
    first_use = lab.pool.submit(ann.call, "mock.fresh", X)
    assert compiling.wait(60)
    for client in ann, lab.client("bob"):
        np.testing.assert_array_equal(client.pad(X, BORDER), np.pad(X, BORDER))
        np.testing.assert_array_equal(client.call("acme.shrink", X), shrunk(X))
    assert not first_use.done()
    go_on.set()
    np.testing.assert_array_equal(first_use.result(), 2 * X)


@pytest.mark.parametrize("turn_seconds", [0, 60], ids=["beside other calls", "within its turn"])
def test_its_kernels_are_charged_once(card, lab, ann, monkeypatch, turn_seconds):
    ended = []
    monkeypatch.setattr(rpc, "log_calls", ended.extend)
    monkeypatch.setattr(launcher, "SLICE_SECONDS", turn_seconds)
    card.kernel_seconds = lambda symbol, blocks: 0.25
    ann.call("acme.shrink", X)
    (call,) = wait_until(lambda: ended)
    assert call.device_seconds == pytest.approx(5 * 0.25, abs=1e-3)
    assert lab.ledger.accounts["ann"].device_clock == pytest.approx(5 * 0.25, abs=1e-3)


def test_it_gets_no_more_memory_than_it_declared(card, lab, ann):
    assert ann.call("acme.costly", X, workspace=4 * MIB, takes=4 * MIB).shape == X.shape
    with counting(card) as made, pytest.raises(opwire.Internal, match="more with workspace="):
        ann.call("acme.costly", X, workspace=3 * MIB, takes=40 * MIB)
    assert made["cudaMalloc"] == 0
    assert ann.call("mock.one_by_one", X, keep=False).shape == X.shape
    with pytest.raises(opwire.Internal, match="more with workspace="):
        ann.call("mock.one_by_one", X, keep=True)
    with pytest.raises(opwire.Internal, match="more with workspace="):
        ann.call("mock.like_a_sort", X)
    lab.wait_for("ann", used=0)


def test_it_cannot_change_an_input(ann):
    with ann.put(X) as remote:
        np.testing.assert_array_equal(ann.call("acme.faulty", remote, how="write"), X + 1)
        np.testing.assert_array_equal(remote.numpy(), X)


@pytest.mark.parametrize("least", [1, 100], ids=["shorter", "empty"])
def test_a_result_may_be_shorter(card, ann, least):
    card.allows_pageable = True  # A mask's count is read back.
    kept, count = ann.call("acme.above", X[0], least=least, outputs=2)
    np.testing.assert_array_equal(kept, X[0][X[0] >= least], strict=True)
    assert count == len(kept)


def test_results_may_be_empty_strided_reduced_or_on_the_host(ann, either_order):
    assert ann.call("acme.shrink", X[:0]).shape == (0, 70)
    np.testing.assert_array_equal(ann.call("mock.flip", X), X.T)
    np.testing.assert_allclose(ann.call("mock.row_sums", X), X.sum(axis=1), atol=1e-5)
    assert "'text': 'hello'" in ann.call("acme.echo", text="hello").tobytes().decode()


def test_every_dtype_goes_in_and_out(ann):
    for dtype in ALL_DTYPES:
        x = np.abs(X * 9).astype(dtype)
        assert ann.call("acme.head", x, rows=2).tobytes() == x[:2].tobytes(), dtype


@pytest.mark.slow
def test_a_kernel_that_faults_breaks_the_device(lab, ann):
    with pytest.raises(opwire.Unavailable):
        ann.call("mock.stray", X)
    assert "illegal memory access" in wait_until(lambda: lab.server.fault)


def test_the_kit_compares_the_devices(card, monkeypatch):
    devices = {"cpu": "cpu", "cuda": f"cuda:{GPU}"}
    monkeypatch.setattr(testing, "open_device", lambda name: open_device(devices[name]))
    np.testing.assert_array_equal(testing.check(acme.shrink, X), shrunk(X))
    assert len(card.launches) == 5
    with pytest.raises(AssertionError, match="on cuda:1: result 0 differs from the CPU's"):
        testing.check(two_faced, X)
    assert card.memory.used == 0
