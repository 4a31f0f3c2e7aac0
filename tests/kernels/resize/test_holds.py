"""Whichever axis is long, a call is cut into short pieces, and its `work` covers them."""

import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu.device import CpuRun
from opwire_kernels.devices.cuda.gpu import GpuRun
from opwire_kernels.devices.turns import SLICE_SECONDS, WORK_PER_BYTE
from opwire_kernels.engine import Engine
from opwire_kernels.operators import sample
from opwire_kernels.ops.resize.cuda import tables
from opwire_kernels.tensors import FLOAT16, FLOAT32, INT64, UINT8, spec
from tests.kernels.resize.cases import call
from tests.stress.counting_gpu import CountingGpu
from tests.support.backends import problem_of


@pytest.mark.parametrize(
    ("algorithm", "shape", "size", "mode", "most_work"),
    [
        ("pick", (1, 1, 9, 1), (1, 60_000), "nearest", 2**15),
        ("pick", (1, 1, 2, 100_000), (1, 3), "nearest", 2**16),
        ("tiled", (1, 1024, 2048, 1), (8, 2047), "area", 2**19),  # Tall bands.
        ("tiled", (1, 960, 64, 31), (8, 63), "area", 2**19),
        ("direct", (1, 1, 128 * 2048, 1), (1, 2048), "area", 2**18),  # Not in vectors.
        ("direct", (1, 128, 1, 5000), (1, 1), "area", 2**18),
    ],
)
def test_an_item_on_the_cpu_is_little_work(
    cpu, monkeypatch, algorithm, shape, size, mode, most_work
):
    item_work, parallel = [], CpuRun.parallel

    def record(run, task, items, work, **options):
        item_work.append(work / items)
        parallel(run, task, items, work, **options)

    monkeypatch.setattr(CpuRun, "parallel", record)
    arguments = {"x": sample(shape, FLOAT32), "size": size, "mode": mode, "layout": "NHWC"}
    result = cpu.run("resize", Options(algorithm), **arguments)
    assert 0 < max(item_work) <= most_work
    cpu.check("resize", **arguments, expected=result)


def test_rows_without_taps_do_not_make_the_next_piece_long(cpu, monkeypatch):
    """Pieces grow while they are quick, and the row after may be all denormals."""
    shares, parallel = [], CpuRun.parallel

    def record(run, task, items, work, **options):
        def piece(worker, start, stop):
            shares.append((stop - start) / items)
            task(worker, start, stop)

        parallel(run, piece, items, work, **options)

    arguments = {"grad": sample((1, 1, 1, 2**14), FLOAT32), "input_size": (2**10, 2**14)}
    monkeypatch.setattr(CpuRun, "parallel", record)
    monkeypatch.setattr("time.thread_time", lambda: 0.0)  # Every piece seems quick.
    cpu.run("resize_backward", Options("direct"), **arguments)
    assert max(shares) * 2**24 <= 2**20  # Elements.


@pytest.mark.parametrize("operator", ["resize", "resize_backward"])
def test_short_lines_are_more_work_than_long_ones(operator):
    def work(batch, width):
        source = spec((batch, 1, 1, width), FLOAT32)
        return problem_of(operator, **call(operator, source, (1, width))).work

    assert work(2**30, 1) > 4 * work(2**20, 2**10)


def queue(operator, options, **arguments):
    """Runs a call's launch code alone. Returns its launches, and the slices that it announced."""
    gpu, launches, slices = CountingGpu(), [], []
    gpu.launch = lambda kernel, *rest: launches.append(kernel)
    gpu.expect = lambda pace, seconds: slices.append(seconds / SLICE_SECONDS)
    engine = Engine(gpu)
    inputs, parameters = engine.operators[operator].split(arguments)
    plan = engine.plan(operator, inputs, parameters, options)
    engine.queue(plan, [gpu.allocate(inputs[0])], lambda: None, [])
    return len(launches), sum(slices)


@pytest.mark.parametrize(
    ("dtype", "mode", "algorithm"),
    [
        (UINT8, "nearest", "pick"),
        (INT64, "nearest", "pick"),
        (FLOAT16, "linear", "direct"),
        (FLOAT32, "linear", "tiled"),
    ],
)
@pytest.mark.parametrize("channels", [1, 64])
def test_a_gpu_is_told_of_the_bytes_that_it_moves(dtype, mode, algorithm, channels):
    x = spec((4096 // channels, 512, 512, channels), dtype)
    _, slices = queue("resize", Options(algorithm), x=x, size=512, mode=mode, layout="NHWC")
    assert 1 <= slices / (2 * x.nbytes * WORK_PER_BYTE / GpuRun.SLICE_WORK) < 16


@pytest.mark.parametrize("operator", ["resize", "resize_backward"])
@pytest.mark.parametrize("size", [(1, 300_000), (300_000, 1), (50_000, 3_000)])
def test_a_tight_workspace_does_not_multiply_launches(operator, size):
    arguments = call(operator, spec((1, 1, 2, 2), FLOAT16), size)
    launches, _ = queue(operator, Options(workspace_limit=5000), **arguments)
    assert launches < 50


@pytest.mark.parametrize("mode", ["nearest", "cubic"])
def test_windows_through_the_cache_are_right(emulated, monkeypatch, mode):
    monkeypatch.setattr(tables, "MAX_CACHED_BYTES", 4096)
    emulated.device.tables.clear()
    arguments = {"x": sample((2, 1, 100, 101), UINT8), "size": (203, 208), "mode": mode}
    emulated.check("resize", Options(workspace_limit=0), **arguments)
    assert len(emulated.device.tables) == 8  # Four windows of each axis.
