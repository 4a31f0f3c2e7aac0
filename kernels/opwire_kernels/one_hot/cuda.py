"""Launches the one-hot kernels."""

import functools
import itertools

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.gpu import VECTOR_BYTES, GpuRun, GpuTensor, vector_width
from opwire_kernels.devices.kernel import Kernel, Module, divisor, instance
from opwire_kernels.one_hot.spec import INDEX_DTYPES, OneHot
from opwire_kernels.tensors import Array, TensorSpec, bits_dtype, spec

# one_hot.cu explains these.
_REPORT_WORDS = 3
_VALUE_BITS = 24

_TYPES = list(itertools.product([np.dtype(f"u{size}") for size in (1, 2, 4, 8)], INDEX_DTYPES))
_MODULE = Module(
    "one_hot/one_hot.cu",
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
    _launch_checked(gpu, problem, kernel, index.size // width, x, index, y, first_bad)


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
    kernel = _MODULE.kernel("scatter", bits_dtype(x.dtype), index.dtype)
    _launch_checked(gpu, problem, kernel, index.size, values, index, y, first_bad)


def _launch_checked(
    gpu: GpuRun,
    problem: OneHot,
    kernel: Kernel,
    threads: int,
    source: GpuTensor,
    index: GpuTensor,
    y: GpuTensor,
    first_bad: GpuTensor,
) -> None:
    gpu.fill(first_bad, 0xFF)
    sizes = index.size, problem.length, divisor(problem.inner)
    gpu.launch_over(kernel, threads, source.bits(), index, y.bits(), first_bad, *sizes)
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
