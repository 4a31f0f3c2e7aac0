"""No call holds the device. These count pieces and checkpoints, by a clock of their own."""

import collections
import dataclasses
import mmap
import threading
import time
import types
from unittest import mock

import numpy as np
import pytest

import opwire
from opwire_kernels.algorithms import Options, Target
from opwire_kernels.devices.cpu import copying
from opwire_kernels.devices.cpu import device as cpu
from opwire_kernels.devices.turns import Pace
from opwire_kernels.engine import Engine
from opwire_kernels.tensors import spec
from opwire_server._scheduling.errands import THREADS_PER_TENANT
from tests.emulator.device import EmulatedGpu
from tests.inference.raw_client import RawClient
from tests.stress.counting_gpu import CountingGpu
from tests.support.servers import wait_until
from tests.tenancy.team import token
from tests.tenancy.wire import MIB, grow, outcome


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


@pytest.mark.parametrize(("seconds", "wakes"), [(1e-4, False), (1e-2, True)])
def test_a_loop_that_proved_short_wakes_no_thread(loop, seconds, wakes):
    def task(worker, start, stop):
        loop.now += seconds * (stop - start) / 1000

    def submissions():
        pool = mock.Mock()  # Its work is cancelled, so the caller does it all.
        run = cpu.CpuRun(Target(threads=2), pool, None, lambda: None, loop.pace)
        run.parallel(task, 1000, 1 << 20)
        return pool.submit.call_count

    first, *_, fourth = (submissions() for _ in range(4))
    assert (first > 0, fourth > 0) == (True, wakes)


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


@pytest.mark.parametrize("step", [lambda run, x: run.prepare([x]), lambda run, x: run.zero(x)])
def test_a_first_write_takes_one_huge_page_at_a_time_however_quick_the_last_was(
    loop, every_piece_a_slice, step
):
    x, written = np.ones(32 * MIB, np.uint8), []

    def checkpoint():
        written.append(np.sum(x[:: mmap.PAGESIZE] == 0) * mmap.PAGESIZE)

    with cpu.CpuDevice(threads=1).running(Target(), checkpoint) as run:
        step(run, x)
    checkpoint()
    assert (max(np.diff(written)), written[-1]) == (2 * MIB, x.nbytes)


def empty_batch(weight_shape):
    out_channels, channels, _, _ = weight_shape
    lengths = {"x": channels, "offset": 2, "grad": out_channels}
    tensors = {name: np.zeros((0, length, 1, 1), np.float32) for name, length in lengths.items()}
    return {**tensors, "weight_shape": weight_shape}


def test_the_zeros_of_an_empty_batch_count_as_work(lab):
    lab.start(work_limit=1000)
    ann = lab.client("ann")
    assert not ann.deform_conv2d_backward_filter(mask=None, **empty_batch((40, 25, 1, 1))).any()
    with pytest.raises(opwire.Error, match=r"needs 1\.04e\+03 units of work"):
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
    monkeypatch.setattr("opwire_server._scheduling.launcher.SLICE_SECONDS", -1)
    lab.start()
    turnstile, graph = lab.turnstile(), lab.client("ann").graph()
    calls, engine = [], lab.server.pipeline.engine
    held_queue, seen = engine.queue, []
    monkeypatch.setattr(
        "opwire_server._pipeline.execution.Execution.__enter__",
        lambda execution: calls.append(execution.call) or execution,
    )
    engine.queue = lambda *step: seen.append(calls[0].device_seconds) or held_queue(*step)
    turnstile.open.set()
    graph.run(graph.pad(graph.pad(np.ones(4, np.uint8), [(1, 1)]), [(1, 1)]))
    wait_until(lambda: len(seen) == 2)
    assert seen[0] < seen[1] < calls[0].device_seconds


def test_many_tiny_launches_come_to_a_checkpoint():
    gpu = CountingGpu()
    with gpu.running(Target(), gpu.checkpoint) as run:
        for _ in range(1000):
            run.launch_in_slices(None, 1, 32, 1)
    gpu.checkpoint()
    assert gpu.most.launches <= 64


class EndlessReference:
    """Makes the reference of `cast` go on until it is let go."""

    def __init__(self, lab, monkeypatch):
        self.started, self.let_go = [], threading.Event()
        operators = lab.server.pipeline.engine.operators
        # The engine knows a reference's lines by the name of their module.
        scope = {"__name__": "endless.reference", "time": time}
        endless = types.FunctionType(self._endless.__code__, scope)
        cast = dataclasses.replace(operators["cast"], reference=lambda _, x: endless(self, x))
        monkeypatch.setitem(operators, "cast", cast)
        self._lab = lab

    def _endless(self, x):
        self.started.append(x.size)
        while not self.let_go.is_set():
            time.sleep(0.005)
        return x

    def call(self, tenant, length, **options):
        client = self._lab.client(tenant).with_options(algorithm={"cast": "naive"}, **options)
        return self._lab.pool.submit(client.cast, np.ones(length, np.float32), "float32")


@pytest.fixture
def endless(lab, monkeypatch):
    lab.start()
    reference = EndlessReference(lab, monkeypatch)
    yield reference
    reference.let_go.set()


def test_others_are_served_while_a_reference_runs_and_its_memory_stays_counted(lab, endless):
    slow = endless.call("ann", 1000)
    wait_until(lambda: endless.started)
    assert outcome(lab.wire("bob").future("Execute", grow(100), timeout=20)) == "OK"
    assert lab.client("ann").info().memory_used >= 48 * 2000
    endless.let_go.set()
    assert slow.result().sum() == 1000
    lab.assert_nothing_held()


def test_a_tenant_runs_a_few_references_at_a_time_and_holds_up_nobody_elses(lab, endless):
    calls = [endless.call("ann", 10) for _ in range(THREADS_PER_TENANT + 1)]
    wait_until(lambda: lab.server.pipeline.launcher._jobs_on_errands == len(calls))
    calls.append(endless.call("bob", 20))
    wait_until(lambda: len(endless.started) > THREADS_PER_TENANT)
    assert sorted(endless.started) == [10] * THREADS_PER_TENANT + [20]
    endless.let_go.set()
    assert [call.result().sum() for call in calls] == [10] * (THREADS_PER_TENANT + 1) + [20]


def test_a_timeout_stops_a_reference_and_one_that_waits_behind_it(lab, endless):
    for call in [endless.call("ann", 10, timeout=1) for _ in range(THREADS_PER_TENANT + 1)]:
        with pytest.raises(opwire.DeadlineExceeded):
            call.result()
    wait_until(lambda: not lab.server.pipeline.launcher._unfinished)
    lab.assert_nothing_held()


class CopyNotingGpu(EmulatedGpu):
    """Notes how many bytes the launcher copies in each turn."""

    def __init__(self):
        super().__init__()
        self.copied = collections.Counter()

    def write(self, tensor, offset, data):
        self._note(len(data))
        super().write(tensor, offset, data)

    def read(self, tensor, offset, size):
        self._note(size)
        return super().read(tensor, offset, size)

    def _note(self, size):
        if threading.current_thread().name == "opwire-launcher":
            self.copied[self.turn] += size


def test_the_launcher_copies_little_of_a_large_open_inference_call_in_one_turn(lab, monkeypatch):
    monkeypatch.setattr("opwire_server._scheduling.launcher.SLICE_SECONDS", -1)
    lab.start(device=CopyNotingGpu(), inference_listen="127.0.0.1:0")
    x = np.arange(4 * MIB + 5, dtype=np.int32)
    with RawClient(lab.server, token("ann")) as client:
        np.testing.assert_array_equal(client.infer("pad", x=x, pad_width=[[0, 0]])["y"], x)
    assert max(lab.device.copied.values()) <= 4 * MIB
