"""No call holds the device. These count pieces and checkpoints, by a clock of their own."""

import types

import numpy as np
import pytest

from opwire_kernels.algorithms import Options, Target
from opwire_kernels.devices import copying, cpu
from opwire_kernels.devices.turns import Pace
from opwire_kernels.engine import Engine
from opwire_kernels.tensors import spec
from tests.stress.counting_gpu import CountingGpu
from tests.support.servers import wait_until
from tests.tenancy.wire import MIB


class Loop:
    """Runs `CpuRun.parallel` on items that only move the clock."""

    def __init__(self, monkeypatch):
        self.now, self.pace = 0.0, Pace()
        clock = types.SimpleNamespace(monotonic=lambda: self.now, thread_time=lambda: self.now)
        monkeypatch.setattr(cpu, "time", clock)

    def run(self, costs, work):
        """Returns the longest time between checkpoints."""
        self.pieces, pauses = [], [self.now]

        def task(worker, start, stop):
            self.pieces.append(range(start, stop))
            self.now += costs[start:stop].sum()

        device = cpu.CpuDevice(threads=1)
        with device.running(Target(), lambda: pauses.append(self.now), self.pace) as run:
            run.parallel(task, len(costs), work)
        assert [item for piece in self.pieces for item in piece] == list(range(len(costs)))
        return max(np.diff([*pauses, self.now]))


@pytest.fixture
def loop(monkeypatch):
    return Loop(monkeypatch)


@pytest.mark.parametrize("work", [0, 1000, 1 << 22, 1 << 40])
def test_pieces_follow_the_clock_whatever_the_nominal_work(loop, work):
    assert loop.run(np.full(1000, 0.002), work) < 0.025


def test_pieces_shrink_when_later_items_are_a_hundred_times_as_dear(loop):
    assert loop.run(np.repeat([1e-7, 1e-5], 100_000), 200_000) < 0.075


def test_dear_values_are_cut_although_the_plan_has_met_only_cheap_ones(loop):
    loop.run(np.full(100_000, 1e-7), 100_000)
    assert loop.run(np.full(100_000, 1e-5), 100_000) < 0.075


def test_a_quick_loop_takes_few_pieces_and_one_when_it_comes_again(loop):
    loop.run(np.full(100_000, 1e-9), 100_000)
    assert len(loop.pieces) <= 7
    loop.run(np.full(100_000, 1e-9), 100_000)
    assert len(loop.pieces) == 1


@pytest.fixture
def every_piece_a_slice(monkeypatch):
    monkeypatch.setattr(cpu, "SLICE_SECONDS", -1)


def empty_batch(weight_shape):
    out_channels, channels, _, _ = weight_shape
    lengths = {"x": channels, "offset": 2, "grad": out_channels}
    tensors = {name: np.zeros((0, length, 1, 1), np.float32) for name, length in lengths.items()}
    return {**tensors, "weight_shape": weight_shape}


def test_the_zeros_of_an_empty_batch_count_as_work(lab):
    lab.start(work_limit=1000)
    ann = lab.client("ann")
    assert not ann.deform_conv2d_backward_filter(mask=None, **empty_batch((40, 25, 1, 1))).any()
    with pytest.raises(Exception, match=r"needs 1\.04e\+03 units of work"):
        ann.deform_conv2d_backward_filter(mask=None, **empty_batch((40, 26, 1, 1)))


def test_the_zeros_of_an_empty_batch_are_written_in_slices(every_piece_a_slice):
    engine, pauses = Engine(cpu.CpuDevice(threads=1)), []
    arguments = empty_batch((4096, 2048, 1, 1))
    plan = engine.plan_arrays("deform_conv2d_backward_filter", arguments, Options())
    inputs, _ = plan.operator.split(arguments)
    (result,) = engine.run(plan, inputs, lambda: pauses.append(None))
    assert len(pauses) >= 4
    assert not result.any()


def test_a_large_copy_on_the_cpu_is_sliced(every_piece_a_slice):
    source, pauses = np.arange(8 * MIB, dtype=np.int32), []
    target = np.empty_like(source)
    with cpu.CpuDevice(threads=1).running(Target(), lambda: pauses.append(None)) as run:
        copying.copy(run, target, source)
    assert len(pauses) >= 4
    np.testing.assert_array_equal(target, source)


@pytest.mark.parametrize("kind", ["fill", "copy"])
def test_a_huge_fill_or_copy_on_a_gpu_is_sliced(kind):
    gpu = CountingGpu()
    tensor = gpu.allocate(spec((30 << 30) + 3, np.uint16))
    with gpu.running(Target(), gpu.checkpoint) as run:
        run.zero(tensor) if kind == "fill" else run.copy(tensor, gpu.allocate(tensor))
    gpu.checkpoint()
    assert gpu.most.slices < 0.5
    ends = [piece.offset + piece.nbytes for piece in gpu.written]
    assert [piece.offset for piece in gpu.written] == [0, *ends[:-1]]
    assert ends[-1] == tensor.nbytes


def test_a_running_call_knows_its_device_time(lab, every_piece_a_slice, monkeypatch):
    monkeypatch.setattr("opwire_server._launcher.SLICE_SECONDS", -1)
    lab.start()
    turnstile, graph = lab.turnstile(), lab.client("ann").graph()
    calls, engine = [], lab.server.pipeline.engine
    held_queue, seen = engine.queue, []
    monkeypatch.setattr(
        "opwire_server._execution.Execution.__enter__",
        lambda execution: calls.append(execution._call) or execution,
    )
    engine.queue = lambda *step: seen.append(calls[0].device_seconds) or held_queue(*step)
    turnstile.open.set()
    graph.run(graph.pad(graph.pad(np.ones(4, np.uint8), [(1, 1)]), [(1, 1)]))
    wait_until(lambda: len(seen) == 2)
    assert seen[0] < seen[1] < calls[0].device_seconds
