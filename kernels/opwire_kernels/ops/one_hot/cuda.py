"""Launches the one-hot kernels."""

import functools
import itertools
import math

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cuda.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor, vector_width
from opwire_kernels.devices.cuda.kernel import Kernel, Launch, Module, divisor, instance
from opwire_kernels.ops.one_hot.spec import INDEX_DTYPES, INDEX_WORK, OneHot
from opwire_kernels.tensors import Array, TensorSpec, bits_dtype, ceil_div, spec

# one_hot.cu explains these.
_REPORT_WORDS = 3
_VALUE_BITS = 24

_SECTOR_BYTES = 32
_UNCUT_COPY_WORK = 1 << 27  # A cap, since `gpu.copy` reports the work of a long copy itself.

_TYPES = list(itertools.product([np.dtype(f"u{size}") for size in (1, 2, 4, 8)], INDEX_DTYPES))
_MODULE = Module(
    "ops/one_hot/one_hot.cu",
    [instance("gather", *types, 1) for types in _TYPES]
    + [instance("scatter", *types) for types in _TYPES],
    wide=[instance("gather", bits, index, VECTOR_BYTES // bits.itemsize) for bits, index in _TYPES],
)


def _report(problem: OneHot, target: Target) -> tuple[TensorSpec, ...]:
    return (spec(_REPORT_WORDS, np.uint64),)


def _get(
    gpu: GpuRun, problem: OneHot, x: GpuTensor, index: GpuTensor, y: GpuTensor, first_bad: GpuTensor
) -> None:
    width = vector_width(x.dtype, problem.inner)
    kernel = _MODULE.kernel("gather", bits_dtype(x.dtype), index.dtype, width)
    # The plan's time estimate assumes that all of x is read. Each index reads one sector at most.
    read_share = min(index.size * _SECTOR_BYTES / x.nbytes, 1)
    launch = _launch(kernel, problem, BLOCK * width, read_share)
    _queue_checked(gpu, problem, launch, x, index, y, first_bad)


def _set(
    gpu: GpuRun,
    problem: OneHot,
    x: GpuTensor,
    index: GpuTensor,
    values: GpuTensor,
    y: GpuTensor,
    first_bad: GpuTensor,
) -> None:
    gpu.copy(y, x)
    gpu.account(min(y.size, _UNCUT_COPY_WORK))
    kernel = _MODULE.kernel("scatter", bits_dtype(x.dtype), index.dtype)
    _queue_checked(gpu, problem, _launch(kernel, problem, BLOCK), values, index, y, first_bad)


def _launch(kernel: Kernel, problem: OneHot, block_indices: int, work_share: float = 1) -> Launch:
    count = problem.index.size
    block_work = math.ceil(min(block_indices, count) * (INDEX_WORK + 1) * work_share)
    sizes = count, problem.length, divisor(problem.inner)
    return Launch(kernel, ceil_div(count, block_indices), BLOCK, block_work, sizes)


def _queue_checked(
    gpu: GpuRun,
    problem: OneHot,
    launch: Launch,
    source: GpuTensor,
    index: GpuTensor,
    y: GpuTensor,
    first_bad: GpuTensor,
) -> None:
    gpu.fill(first_bad, 0xFF)
    launch.queue(gpu, source.bits(), index, y.bits(), first_bad)
    gpu.check_later(first_bad, functools.partial(_raise_if_bad, problem))


def _raise_if_bad(problem: OneHot, first_bad: Array) -> None:
    positions, parts = np.divmod(first_bad, 1 << _VALUE_BITS)
    if positions[0] < problem.index.size:
        value = np.bitwise_or.reduce(
            parts << np.arange(_REPORT_WORDS, dtype=np.uint64) * _VALUE_BITS
        )
        raise problem.bad_index(int(positions[0]), int(value.view(np.int64)))


MODULES = (_MODULE,)
ALGORITHMS = {
    "indexing_one_hot": (Algorithm("gather", _get, deterministic=True, workspace=_report),),
    "indexing_set_one_hot": (
        Algorithm("copy_scatter", _set, deterministic=True, workspace=_report),
    ),
}
