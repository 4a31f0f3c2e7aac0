"""Counts what a call costs, from a sample of each launch's blocks."""

import collections
import math
from dataclasses import dataclass, field

import numpy as np

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cuda.gpu import MAX_CACHED_BYTES, GpuTensor
from opwire_kernels.engine import Engine
from opwire_kernels.tensors import ceil_div
from tests.sass.device import SassGpu, function_of
from tests.sass.memory import SECTOR
from tests.sass.occupancy import occupancy


@dataclass
class KernelCost:
    registers: int
    occupancy: float = 1.0  # The least of its launches.
    counts: collections.Counter = field(default_factory=collections.Counter)


@dataclass
class Cost:
    """`counts` has what the interpreter counts, and "operations" and "waits"."""

    useful_bytes: int = 0
    counts: collections.Counter = field(default_factory=collections.Counter)
    kernels: dict[str, KernelCost] = field(default_factory=dict)


class CountingGpu(SassGpu):
    """Runs about `sample` threads of a large launch, and skips matrix products.

    So large results are garbage. A launch on small tensors alone always runs in full, since it may
    fill a table that steers later launches.
    """

    poison = 0xA5  # Makes ordinary floats. NaNs might send later kernels down their rare paths.

    def __init__(self, sample=math.inf):
        super().__init__()
        self.sample = sample
        self.cost = Cost()

    def launch(self, kernel, grid, block, arguments, shared):
        total, threads = math.prod(grid), math.prod(block)
        wanted = total
        if any(isinstance(a, GpuTensor) and a.nbytes > MAX_CACHED_BYTES for a in arguments):
            if not self.sample:
                return
            wanted = max(1, int(min(self.sample, total * threads) // threads))
        # One block at random from each stretch: even steps could keep hitting the same edge.
        edges = np.arange(wanted + 1) * total // wanted
        blocks = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        counts = collections.Counter()
        super().launch(kernel, grid, block, arguments, shared, blocks=blocks, counts=counts)

        function = function_of(kernel)
        cost = self.cost.kernels.setdefault(kernel.name, KernelCost(function.registers))
        filled = occupancy(function.registers, function.static_shared + shared, threads)
        cost.occupancy = min(cost.occupancy, filled)
        scaled = {name: count * total / wanted for name, count in counts.items()}
        cost.counts.update(scaled, operations=1)
        self.cost.counts.update(scaled, operations=1)

    def read(self, tensor, offset, size):
        self.cost.counts.update(operations=1)
        return super().read(tensor, offset, size)

    def fill(self, tensor, byte):
        self.cost.counts.update(operations=1, wrote=ceil_div(tensor.nbytes, SECTOR))
        super().fill(tensor, byte)

    def copy(self, target, source):
        sectors = ceil_div(source.nbytes, SECTOR)
        self.cost.counts.update(operations=1, read=sectors, wrote=sectors)
        super().copy(target, source)

    def gemm(self, product, *, tf32):
        """What cuBLAS would issue and move is not known here."""
        self.cost.counts.update(operations=1)

    def synchronize(self):
        self.cost.counts.update(waits=1)


def measure(row, dtype, sample):
    """The cost of a call on tensors that are on the device, when it is made for the second time."""
    arguments = row.arguments(np.dtype(dtype))
    gpu = CountingGpu(sample=0)  # The first call only fills the cache of tables.
    engine = Engine(gpu)
    plan = engine.plan_arrays(row.operator, arguments, Options())
    arrays, _ = plan.operator.split(arguments)
    inputs = [None if array is None else gpu.from_host(array) for array in arrays]
    engine.run(plan, inputs)
    gpu.sample = sample
    gpu.cost = cost = Cost(row.useful_bytes(inputs, plan.problem.outputs))
    engine.run(plan, inputs)
    return cost
