"""matmul on the GPU: cuBLAS multiplies floats and bools, and integers.cu multiplies integers."""

import math
from collections.abc import Iterator

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.blocks import MOST_DEPTH
from opwire_kernels.devices.cuda.gpu import BLOCK, Gemm, GpuRun, GpuTensor, Matrices
from opwire_kernels.devices.cuda.kernel import Module, divisor, instance, struct
from opwire_kernels.devices.cuda.products import MAX_CUBLAS_SIZE, cublas_takes, multiply
from opwire_kernels.ops.convert.cuda import convert
from opwire_kernels.ops.matmul.spec import Matmul
from opwire_kernels.tensors import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT64,
    DType,
    Shape,
    TensorSpec,
    bits_dtype,
    ceil_div,
)

_PART = 256  # As in integers.cu.
# The work of an integer multiply-add. One of cuBLAS, which shares its loads, counts 1.
_WORK_TO_MULTIPLY = 8
_WORK_TO_FINISH = 64  # The work of adding one thread's partial sum to the result.

_BITS = [np.dtype(f"u{size}") for size in (1, 2, 4, 8)]
_MODULE = Module(
    "ops/matmul/integers.cu",
    [instance("add_products", bits) for bits in _BITS]
    + [instance("keep_low_bits", bits) for bits in _BITS[:-1]],
)


def _is_integer(problem: Matmul) -> bool:
    return problem.dtype.kind in "iu"


def _dtypes(problem: Matmul, target: Target) -> tuple[DType, DType]:
    """Returns the dtype that operands are multiplied in, and the one that sums are stored in."""
    if _is_integer(problem):
        return problem.dtype, INT64
    if problem.dtype == BOOL:  # A sum of ones is true unless it is 0.
        return FLOAT16, FLOAT32
    if not cublas_takes(problem.dtype, target):
        return FLOAT32, FLOAT32
    rounds_partial_sums = problem.dtype.itemsize == 2 and problem.sizes.k > MOST_DEPTH
    return problem.dtype, FLOAT32 if rounds_partial_sums else problem.dtype


def _workspace(problem: Matmul, target: Target) -> tuple[TensorSpec, ...]:
    """A copy of each of a, b and c that must have another dtype, in that order."""
    operands, sums = _dtypes(problem, target)
    wanted = (problem.a, operands), (problem.b, operands), (problem.c, sums)
    return tuple(TensorSpec(x.shape, dtype) for x, dtype in wanted if x.dtype != dtype)


def _run(
    gpu: GpuRun, problem: Matmul, x1: GpuTensor, x2: GpuTensor, y: GpuTensor, *workspace: GpuTensor
) -> None:
    (operands, sums), copies = _dtypes(problem, gpu.target), iter(workspace)
    wanted = (x1, operands), (x2, operands), (y, sums)
    a, b, c = (x if x.dtype == dtype else next(copies) for x, dtype in wanted)
    for given, operand in ((x1, a), (x2, b)):
        if operand is not given:
            convert(gpu, given, operand)
    if _is_integer(problem):
        _multiply_integers(gpu, problem, a, b, c, y)
        return
    for product in _products(problem, a, b, c):
        multiply(gpu, product)
    if c is not y:
        convert(gpu, c, y)


def _products(problem: Matmul, a: GpuTensor, b: GpuTensor, c: GpuTensor) -> Iterator[Gemm]:
    """Yields batched products, each along the longest batch axis. Usually there is just one."""
    batch, m, n, k = problem.sizes
    longest = problem.batch.index(max(problem.batch))
    for number in range(batch // problem.batch[longest]):
        index = [int(i) for i in np.unravel_index(number, problem.outer_batch)]
        left = _matrices(a, problem.a.shape, index, longest)
        right = _matrices(b, problem.b.shape, index, longest)
        sums = _matrices(c, problem.c.shape, index, longest)
        yield Gemm(left, right, sums, m, n, k, problem.batch[longest])


def _matrices(tensor: GpuTensor, shape: Shape, index: list[int], axis: int) -> Matrices:
    """The matrices along one batch axis, starting at `index`."""
    strides = [math.prod(shape[i + 1 :]) if shape[i] > 1 else 0 for i in range(len(index))]
    first = sum(i * stride for i, stride in zip(index, strides, strict=True))
    return Matrices(tensor.at(first), shape[-1], strides[axis])


def _multiply_integers(
    gpu: GpuRun, problem: Matmul, a: GpuTensor, b: GpuTensor, c: GpuTensor, y: GpuTensor
) -> None:
    gpu.zero(c)
    kernel = _MODULE.kernel("add_products", bits_dtype(y.dtype))
    _, m, n, k = problem.sizes
    parts, work = ceil_div(k, _PART), BLOCK * (min(k, _PART) * _WORK_TO_MULTIPLY + _WORK_TO_FINISH)
    for product in _products(problem, a, b, c):
        threads = product.batch * m * parts * n
        sizes = struct(
            m=divisor(m),
            n=divisor(n),
            parts=divisor(parts),
            k=k,
            threads=threads,
            a_stride=product.a.batch_stride,
            b_stride=product.b.batch_stride,
            c_stride=product.c.batch_stride,
        )
        tensors = (matrices.tensor.bits() for matrices in (product.a, product.b, product.c))
        gpu.launch_in_slices(kernel, ceil_div(threads, BLOCK), BLOCK, work, *tensors, sizes)
    if c is not y:
        kernel, blocks = (
            _MODULE.kernel("keep_low_bits", bits_dtype(y.dtype)),
            ceil_div(y.size, BLOCK),
        )
        block_bytes = BLOCK * (c.dtype.itemsize + y.dtype.itemsize)
        with gpu.moving():
            gpu.launch_in_slices(kernel, blocks, BLOCK, block_bytes, c.bits(), y.bits(), y.size)


def _objection(problem: Matmul, target: Target) -> str | None:
    if not _is_integer(problem) and max(problem.sizes.n, problem.sizes.k) > MAX_CUBLAS_SIZE:
        return f"serves rows of at most {MAX_CUBLAS_SIZE} elements"
    return None


MODULES = (_MODULE,)
ALGORITHMS = {
    "matmul": (
        Algorithm("gemm", _run, deterministic=True, objection=_objection, workspace=_workspace),
    )
}
