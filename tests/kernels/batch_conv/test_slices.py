"""Whichever axis of a call is long, the call offers the device to others as it goes."""

import contextlib

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu import device as cpu_device
from opwire_kernels.devices.cuda.gpu import GpuRun
from opwire_kernels.engine import Engine
from opwire_kernels.ops.batch_conv.cpu import tiling
from opwire_kernels.ops.batch_conv.cuda import direct
from opwire_kernels.tensors import FLOAT32, INT8, spec
from tests.kernels.batch_conv.cases import KINDS, arguments
from tests.stress.counting_gpu import CountingGpu, CutOffError
from tests.support.backends import problem_of, reference

OPERATOR = "batch_conv_bias"
SCALES = {"x_scale": 1.0, "weight_scale": 1.0, "out_scale": 1.0}


def pauses_of_each_algorithm(backend, call, **options):
    """Checks the results too."""
    expected = reference(OPERATOR, **call)
    arrays, _ = backend.engine.operators[OPERATOR].split(call)
    inputs = [None if array is None else backend.device.from_host(array) for array in arrays]
    counts = {}
    for name in backend.algorithms(OPERATOR, Options(**options), **call):
        pauses = []
        plan = backend.plan(OPERATOR, Options(name, **options), **call)
        (y,) = backend.engine.run(plan, inputs, lambda seen=pauses: seen.append(1))
        assert plan.problem.tolerance.mismatch(backend.device.to_host(y), expected) is None, name
        counts[name] = len(pauses)
    return counts


@pytest.fixture
def eager_cpu(cpu, monkeypatch):
    """Pauses wherever it can, so that the count of pauses does not depend on the clock."""
    monkeypatch.setattr(cpu_device, "SLICE_SECONDS", -1)
    monkeypatch.setattr(cpu.device, "threads", 1)
    yield cpu
    cpu.device.check_guards()


# Each has half a million weights and next to no results: (image, OC, filter, the other arguments)
LONG_SUMS = {
    "square": ((1, 1, 1, 1), 1, (724, 724), {"stride": 724, "padding": 362}),
    "wide": ((1, 1, 1, 2**19), 1, (1, 2**19), {"flip": True}),
    "tall": ((1, 1, 3, 1), 1, (2**19, 1), {"stride": 2**19, "padding": (2**18, 0)}),
    "input-channels": ((1, 2**18, 1, 2), 1, (1, 2), {}),
    "samples": ((2**8, 2**10, 1, 2), 1, (1, 2), {}),
    "groups": ((1, 2**18, 2, 1), 2**8, (2, 1), {"groups": 2**8}),
}


@pytest.mark.parametrize("kind", ["float", "NCHW"])
@pytest.mark.parametrize("label", LONG_SUMS)
def test_a_cpu_pauses_along_any_axis_of_the_weights(eager_cpu, kind, label):
    *sizes, others = LONG_SUMS[label]
    call = arguments(kind, *sizes, **others)
    # Whole numbers add up exactly in any order. Otherwise one result is too few to judge.
    call |= {name: np.sign(call[name]) for name in ("x", "weight")}
    counts = pauses_of_each_algorithm(eager_cpu, call)
    assert min(counts.values()) >= 6, counts


@pytest.mark.parametrize(
    ("image", "filters", "filter_size", "products"),
    [
        ((1, 512, 16, 16), 256, (1, 1), 2**25),
        # `correlate` also multiplies at the 31 positions between one row's result and the next.
        ((1, 1, 1055, 32), 4, (32, 32), 2**27),
    ],
)
def test_a_cpu_pauses_often_enough_for_denormals(eager_cpu, image, filters, filter_size, products):
    """They can make a product a hundred times as slow."""
    counts = pauses_of_each_algorithm(eager_cpu, arguments("float", image, filters, filter_size))
    assert next(iter(counts.values())) >= products / 2**23


@pytest.mark.parametrize("kind", KINDS)
def test_threads_resume_their_own_sums(cpu, monkeypatch, kind):
    monkeypatch.setattr(cpu_device, "SLICE_SECONDS", -1)
    monkeypatch.setattr(tiling, "_PART_COST", 2**17)
    call = arguments(kind, (5, 24, 40, 9), 4, (37, 3), stride=(1, 2), padding=1, z=True)
    cpu.check(OPERATOR, **call)


def test_work_counts_what_a_weight_costs_however_few_pixels_it_meets():
    call = {"x": spec((1, 1, 1, 1), INT8), "weight": spec((1, 1, 1, 2**15, 2**15), INT8)}
    assert problem_of(OPERATOR, **call, stride=2**15, padding=2**14, **SCALES).work > 32 * 2**30


@pytest.mark.parametrize("workspace_limit", [None, 0])
@pytest.mark.parametrize(
    ("dtype", "x", "weight", "parameters"),
    [
        (INT8, (1, 1, 1, 1), (1, 1, 1, 2**15, 2**15), {"stride": 2**15, "padding": 2**14}),
        (FLOAT32, (1, 1, 8, 8), (1, 1, 1, 4096, 4096), {"stride": 4096, "padding": 6000}),
        (FLOAT32, (1, 2**32, 1, 1), (1, 1, 2**32, 1, 1), {}),
        (FLOAT32, (1, 1, 9000, 9000), (1, 1, 1, 400, 400), {}),  # No room for partial sums.
        (INT8, (1, 2**18, 8, 8), (1, 8, 2**18, 1, 1), {}),  # Too deep for a tile.
        (INT8, (1, 128_000, 8, 8), (1, 8, 128_000, 1, 1), {}),
    ],
)
def test_no_launch_and_no_gpu_thread_is_long(dtype, x, weight, parameters, workspace_limit):
    gpu, pauses = CountingGpu(), []

    def checkpoint():
        gpu.checkpoint()
        pauses.append(1)
        if len(pauses) == 100:
            raise CutOffError

    engine, inputs = Engine(gpu), [gpu.allocate(spec(shape, dtype)) for shape in (x, weight)]
    inputs += [None, None]
    parameters = parameters | (SCALES if dtype == INT8 else {})
    plan = engine.plan(OPERATOR, inputs, parameters, Options(workspace_limit=workspace_limit))
    with contextlib.suppress(CutOffError):
        engine.queue(plan, inputs, checkpoint, [])
    gpu.checkpoint()
    assert 0 < gpu.most.thread_work <= 2**20
    assert gpu.most.slices <= 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("filters", "workspace_limit"), [(4, 0), (12, 0), (12, 2 * 4 * 12 * 1280)])
def test_gpu_threads_resume_their_own_sums(emulated, monkeypatch, kind, filters, workspace_limit):
    monkeypatch.setattr(direct, "_MAX_PART_DEPTH", 50)
    monkeypatch.setattr(direct, "_ROUND_DEPTH", 23)
    monkeypatch.setattr(direct, "_CARRIED_SUMS", 2 * 256 * 16)
    monkeypatch.setattr(direct, "_divide", direct._Division)
    call = arguments(kind, (2, 16, 26, 50), filters, (7, 19), groups=4, z=True)
    options = Options("direct", workspace_limit)
    plan = emulated.plan(OPERATOR, options, **call)
    assert plan.workspace == workspace_limit
    y = emulated.run(OPERATOR, options, **call)
    assert plan.problem.tolerance.mismatch(y, reference(OPERATOR, **call)) is None


@pytest.mark.parametrize(
    ("kind", "image", "filter_size"),
    [("NCHW4", (3, 8, 16, 16), (1, 1)), ("NCHW", (1, 60, 11, 11), (3, 3))],
)
def test_every_gpu_kernel_may_be_cut_after_any_block(
    emulated, monkeypatch, kind, image, filter_size
):
    grids, launch = [], emulated.device.launch

    def record(kernel, grid, *others):
        grids.append(grid)
        launch(kernel, grid, *others)

    monkeypatch.setattr(GpuRun, "SLICE_WORK", 1)
    monkeypatch.setattr(emulated.device, "launch", record)
    counts = pauses_of_each_algorithm(emulated, arguments(kind, image, 12, filter_size))
    assert set(grids) == {(1, 1, 1)}
    assert sum(counts.values()) == len(grids) > len(counts)
