"""Searches odd calls for those that hold a device longest. It needs no server.

    python -m tests.stress.hold_search cpu resize resize_backward --calls 40 --seed 1
    python -m tests.stress.hold_search gpu pad --calls 500

`cpu` runs every algorithm, cuts it off after `--seconds`, and reports the longest time between two
checkpoints, the most time for a unit of `work`, and the most memory that one step is the first to
touch. `gpu` runs the launch code alone, and counts. Each prints every call that is over a bound,
and then the worst. To measure a call of your own, give an `OddCall` to `finds_on_cpu` or
`finds_on_gpu`.
"""

import argparse
import functools
import itertools
import sys
from dataclasses import dataclass

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cpu.device import CpuDevice
from opwire_kernels.engine import Engine
from tests.stress.hold_meters import count_on_gpu, new_bytes_on_cpu, plans, time_on_cpu
from tests.stress.odd_calls import OPERATORS, OddCall, odd_calls

HOLD = "ms between checkpoints"
NEW_MEMORY = "MiB of new memory in one step"
BOUNDS = {
    HOLD: 100,
    NEW_MEMORY: 32,
    "ns for a unit of work": 100,
    "slices of GPU work between checkpoints": 4,
    "launches between checkpoints": 1024,
    "units of work for one GPU thread": 1 << 20,
}
_, _, _PRICE, _SLICES, _LAUNCHES, _THREAD_WORK = BOUNDS
# The most bytes in a call's tensors, and the server's usual work limit.
_SIZES = {"cpu": (256 << 20, 10**12), "gpu": (64 << 30, 10**13)}
_LEAST_PRICED_SECONDS = 0.05  # A quicker call's time is mostly what any call costs.


@dataclass(frozen=True)
class Find:
    measure: str
    value: float
    algorithm: str
    call: OddCall

    @property
    def is_over(self):
        return self.value > BOUNDS[self.measure]

    def __str__(self):
        return f"{self.value:,.1f} {self.measure}: {self.algorithm}, {self.call}"


@functools.cache
def _warm_engine(operator):
    """Its kernels are loaded, so that no call is charged for that."""
    engine = Engine(CpuDevice(threads=1))
    for arguments in engine.operators[operator].probes():
        for name in engine.plan_arrays(operator, arguments, Options()).usable_algorithms:
            plan = engine.plan_arrays(operator, arguments, Options(algorithm=name))
            engine.run_arrays(plan, arguments)
    return engine


def finds_on_cpu(call, seconds=0.3):
    engine, inputs = _warm_engine(call.operator), list(call.arrays().values())
    for plan in plans(engine, call):
        timing = time_on_cpu(engine, plan, inputs, seconds)
        yield Find(HOLD, timing.longest_hold * 1000, plan.algorithm_name, call)
        if timing.seconds > _LEAST_PRICED_SECONDS and plan.algorithm is not None:
            yield Find(_PRICE, timing.seconds * 1e9 / max(plan.work, 1), plan.algorithm_name, call)
        written = plan.workspace + sum(tensor.nbytes for tensor in plan.problem.outputs)
        if plan.algorithm is not None and written > BOUNDS[NEW_MEMORY] << 20:
            new_bytes = new_bytes_on_cpu(engine, plan, inputs, seconds)
            yield Find(NEW_MEMORY, new_bytes / 2**20, plan.algorithm_name, call)


def finds_on_gpu(call):
    for algorithm, most in count_on_gpu(call):
        yield Find(_SLICES, most.slices, algorithm, call)
        yield Find(_LAUNCHES, most.launches, algorithm, call)
        yield Find(_THREAD_WORK, most.thread_work, algorithm, call)


def search(device, operator, calls, seed=0, seconds=0.3):
    """Yields a Find for each measure of each algorithm of each call."""
    for call in itertools.islice(odd_calls(operator, seed, *_SIZES[device]), calls):
        yield from finds_on_cpu(call, seconds) if device == "cpu" else finds_on_gpu(call)


def worst(finds):
    """The largest of each measure."""
    ordered = sorted(finds, key=lambda find: find.value)
    return list({find.measure: find for find in ordered}.values())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("device", choices=_SIZES)
    parser.add_argument("operators", nargs="+", choices=OPERATORS, metavar="operator")
    parser.add_argument("--calls", type=int, default=30, help="of each operator")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=0.3, help="of CPU time for one call")
    flags = parser.parse_args()
    finds = []
    for operator in flags.operators:
        for find in search(flags.device, operator, flags.calls, flags.seed, flags.seconds):
            finds.append(find)
            if find.is_over:
                print(f"over: {find}", flush=True)
    print(*(f"worst: {find}" for find in worst(finds)), sep="\n")
    return any(find.is_over for find in finds)


if __name__ == "__main__":
    sys.exit(main())
