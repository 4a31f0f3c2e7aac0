"""One-hot indexing on the CPU."""

import numpy as np

from opwire_kernels.algorithms import Algorithm, always
from opwire_kernels.devices.cpu.copying import copy
from opwire_kernels.devices.cpu.device import CpuRun
from opwire_kernels.devices.cpu.jit import helper, kernel
from opwire_kernels.ops.one_hot.spec import INDEX_WORK, OneHot
from opwire_kernels.tensors import Array, as_bits


@helper
def _in_range(index: Array, start: int, stop: int, length: int) -> bool:
    largest = np.uint64(0)  # A negative index is a large unsigned one.
    for position in range(start, stop):
        largest = max(largest, np.uint64(index[np.uint64(position)]))
    return bool(largest < np.uint64(length))


@kernel
def _exchange(
    start: int,
    stop: int,
    whole: Array,
    index: Array,
    picked: Array,
    length: int,
    inner: int,
    put: bool,
) -> bool:
    """Moves elements start..stop-1 of `picked` out of `whole`, or into it, unless an index is bad.

    Indices are checked first: the tighter loop lets the processor overlap more cache misses.
    """
    if not _in_range(index, start, stop, length):
        return False
    while start < stop:
        outer, column = divmod(start, inner)
        base = outer * length * inner + column
        count, step = min(inner - column, stop - start), 1
        if inner == 1:
            count, step = stop - start, length
        for i in range(count):
            position = np.uint64(start + i)
            element = np.uint64(base + i * step + index[position] * inner)
            if put:
                whole[element] = picked[position]
            else:
                picked[position] = whole[element]
        start += count
    return True


def _get(cpu: CpuRun, problem: OneHot, x: Array, index: Array, y: Array) -> None:
    _run_exchange(cpu, problem, x, index, y, put=False)


def _set(cpu: CpuRun, problem: OneHot, x: Array, index: Array, values: Array, y: Array) -> None:
    copy(cpu, y, x)
    _run_exchange(cpu, problem, y, index, values, put=True)


def _run_exchange(
    cpu: CpuRun, problem: OneHot, whole: Array, index: Array, picked: Array, *, put: bool
) -> None:
    index = index.ravel()
    arrays = as_bits(whole).ravel(), index, as_bits(picked).ravel()
    bad_positions = []

    def task(worker: int, start: int, stop: int) -> None:
        if not _exchange(start, stop, *arrays, problem.length, problem.inner, put):
            piece = index[start:stop]
            bad_positions.append(start + int(np.argmax((piece < 0) | (piece >= problem.length))))

    cpu.parallel(task, index.size, index.size * INDEX_WORK)
    if bad_positions:
        position = min(bad_positions)
        raise problem.bad_index(position, int(index[position]))


ALGORITHMS = {
    "indexing_one_hot": (Algorithm("gather", _get, deterministic=True, writes_in_order=always),),
    "indexing_set_one_hot": (
        Algorithm("copy_scatter", _set, deterministic=True, writes_in_order=always),
    ),
}
