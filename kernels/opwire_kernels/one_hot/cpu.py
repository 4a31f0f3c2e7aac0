"""One-hot indexing on the CPU."""

from opwire_kernels.algorithms import Algorithm
from opwire_kernels.devices.cpu import CpuRun
from opwire_kernels.devices.jit import kernel
from opwire_kernels.one_hot.spec import OneHot
from opwire_kernels.tensors import Array, as_bits

_CACHE_MISS_WORK = 8  # A scattered access costs about as much as moving this many elements.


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
) -> int:
    """Moves elements start..stop-1 of `picked` out of `whole`, or into it.

    Returns the position of the first bad index, or -1.
    """
    outer, column = divmod(start, inner)
    base = outer * length * inner
    for position in range(start, stop):
        row = index[position]
        if row < 0 or row >= length:
            return position
        if put:
            whole[base + row * inner + column] = picked[position]
        else:
            picked[position] = whole[base + row * inner + column]
        column += 1
        if column == inner:
            column = 0
            base += length * inner
    return -1


def _get(cpu: CpuRun, problem: OneHot, x: Array, index: Array, y: Array) -> None:
    _run_exchange(cpu, problem, x, index, y, put=False)


def _set(cpu: CpuRun, problem: OneHot, x: Array, index: Array, values: Array, y: Array) -> None:
    source, target = x.reshape(-1), y.reshape(-1)

    def copy(worker: int, start: int, stop: int) -> None:
        target[start:stop] = source[start:stop]

    cpu.parallel(copy, x.size, x.size)
    _run_exchange(cpu, problem, y, index, values, put=True)


def _run_exchange(
    cpu: CpuRun, problem: OneHot, whole: Array, index: Array, picked: Array, *, put: bool
) -> None:
    arrays = as_bits(whole).reshape(-1), index.reshape(-1), as_bits(picked).reshape(-1)
    bad_positions = []

    def task(worker: int, start: int, stop: int) -> None:
        position = _exchange(start, stop, *arrays, problem.length, problem.inner, put)
        if position >= 0:
            bad_positions.append(position)

    cpu.parallel(task, index.size, index.size * _CACHE_MISS_WORK)
    if bad_positions:
        position = min(bad_positions)
        raise problem.bad_index(position, int(index.flat[position]))


ALGORITHMS = {
    "indexing_one_hot": (Algorithm("gather", _get, deterministic=True),),
    "indexing_set_one_hot": (Algorithm("copy_scatter", _set, deterministic=True),),
}
