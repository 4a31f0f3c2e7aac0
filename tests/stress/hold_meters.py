"""What one call does between two checkpoints: timed and counted on a CPU, counted on a GPU."""

import contextlib
import gc
import math
import mmap
import multiprocessing
import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu import device as cpu_device
from opwire_kernels.engine import Engine
from opwire_kernels.errors import NoAlgorithmError
from opwire_kernels.plugins import stepwise
from tests.stress.counting_gpu import CountingGpu, CutOffError

HUNG_SECONDS = 3  # A hold is not measured beyond this.
_MOST_GPU_CHECKPOINTS = 100


@dataclass(frozen=True)
class Timing:
    longest_hold: float
    seconds: float  # In all, until it ended or was cut off.


def plans(engine, call):
    """One for each algorithm that accepts the call."""
    inputs, parameters = call.split()
    try:
        names = engine.plan(call.operator, inputs, parameters, Options()).usable_algorithms
    except NoAlgorithmError:
        return
    for name in names:
        yield engine.plan(call.operator, inputs, parameters, Options(algorithm=name))


def time_on_cpu(engine, plan, inputs, most_seconds):
    """In CPU time, which a busy machine does not stretch. The device must have one thread."""
    return _in_a_fork(_time, engine, plan, inputs, most_seconds, Timing(HUNG_SECONDS, HUNG_SECONDS))


def new_bytes_on_cpu(engine, plan, inputs, most_seconds):
    """The most memory that one step is the first to touch.

    The time for that differs thirtyfold with the state of the machine, so a clock finds it by luck.
    """
    return _in_a_fork(_count_new_bytes, engine, plan, inputs, most_seconds, 0)


def _in_a_fork(meter, engine, plan, inputs, most_seconds, if_hung):
    """Nothing else can stop a kernel that never pauses."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=meter, args=(engine, plan, inputs, most_seconds, sender))
    gc.freeze()  # As a server does. Otherwise a call may be charged 0.1 s for our own objects.
    child.start()
    gc.unfreeze()
    child.join()
    if child.exitcode == -signal.SIGPROF:
        return if_hung
    if child.exitcode:
        raise RuntimeError(f"{plan.algorithm_name} ended with {child.exitcode} on {plan.problem}")
    return receiver.recv()


class _CutOff:
    """Ends a measurement. Preparing memory can take all of the time, so it does not count."""

    def __init__(self, seconds):
        clock, prepare = (
            time.pthread_getcpuclockid(threading.get_ident()),
            cpu_device.CpuRun.prepare,
        )
        self.now = lambda: time.clock_gettime(clock)
        self._end = self.now() + seconds

        def prepare_and_start_again(run, tensors):
            self._end = math.inf
            prepare(run, tensors)
            self._end = self.now() + seconds

        cpu_device.CpuRun.prepare = prepare_and_start_again  # Only in this fork.

    @property
    def is_due(self):
        return self.now() > self._end


def _time(engine, plan, inputs, most_seconds, sender):
    cut_off = _CutOff(most_seconds)
    times = [cut_off.now()]

    def report():
        sender.send(Timing(max(np.diff(times)), times[-1] - times[0]))
        os._exit(0)

    def checkpoint():
        times.append(cut_off.now())
        if cut_off.is_due:
            report()
        signal.setitimer(signal.ITIMER_PROF, HUNG_SECONDS)

    def watch(done):
        while not done.wait(0.001):
            checkpoint()

    def aside(function):
        """On a server it has a thread of its own, and can hold only the GIL."""
        watcher = threading.Thread(target=watch, args=[done := threading.Event()], daemon=True)
        watcher.start()
        result = function(None)
        done.set()
        watcher.join()
        return result

    checkpoint()
    _results = engine.queue(plan, inputs, checkpoint, [], aside)  # A server frees them later.
    checkpoint()
    report()


def _count_new_bytes(engine, plan, inputs, most_seconds, sender):
    cpu_device.SLICE_SECONDS = -1  # Every step ends at a checkpoint.
    cut_off, most, before = _CutOff(most_seconds), 0, _resident_bytes()

    def report():
        sender.send(most)
        os._exit(0)

    def checkpoint():
        nonlocal most, before
        now = _resident_bytes()
        most, before = max(most, now - before), now
        if cut_off.is_due:
            report()
        signal.setitimer(signal.ITIMER_PROF, HUNG_SECONDS)

    def aside(function):
        """On a server it has a thread of its own, so its memory holds up nobody."""
        nonlocal before
        checkpoint()
        result = function(None)
        before = _resident_bytes()
        return result

    checkpoint()
    _results = engine.queue(plan, inputs, checkpoint, [], aside)
    checkpoint()
    report()


def _resident_bytes():
    """Without the pages of files, such as libraries, which every fork maps anew."""
    _, resident, of_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - of_files) * mmap.PAGESIZE


def count_on_gpu(call):
    """Yields each of the GPU's own algorithms by name, with its `counting_gpu.Most`."""
    for plan in plans(Engine(CountingGpu()), call):
        if plan.algorithm not in (None, stepwise.ALGORITHM):  # CuPy needs real memory to run.
            yield plan.algorithm_name, _count(plan, call.split()[0])


def _count(plan, specs):
    gpu, checkpoints = CountingGpu(), iter(range(_MOST_GPU_CHECKPOINTS))

    def checkpoint():
        gpu.checkpoint()
        if next(checkpoints, None) is None:
            raise CutOffError

    inputs = [tensor and gpu.allocate(tensor) for tensor in specs]
    with contextlib.suppress(CutOffError):
        Engine(gpu).queue(plan, inputs, checkpoint, [])
        checkpoint()
    return gpu.most
