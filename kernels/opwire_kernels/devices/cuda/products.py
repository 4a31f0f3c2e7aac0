"""Matrix products on the GPU, in blocks that are each short."""

from dataclasses import replace

from opwire_kernels.algorithms import Target
from opwire_kernels.devices.blocks import Sizes, blocks
from opwire_kernels.devices.cuda.gpu import Gemm, GpuRun, Matrices
from opwire_kernels.tensors import BFLOAT16, FLOAT64, DType

MAX_CUBLAS_SIZE = 2**31 - 1

_MOST_BLOCK_COST = GpuRun.SLICE_WORK * 5 // 4  # A slice of multiply-adds, with what they move.
_FLOAT64_COST = 32  # Against float32, on a small card.
_FIRST_WITH_BFLOAT16 = 80


def cublas_takes(dtype: DType, target: Target) -> bool:
    """Whether operands of this float type can be multiplied as they are."""
    return dtype != BFLOAT16 or target.compute_capability >= _FIRST_WITH_BFLOAT16


def multiply(gpu: GpuRun, whole: Gemm) -> None:
    """A 16-bit `c` would round partial sums, so it needs a `k` of at most `blocks.MOST_DEPTH`."""
    sizes, dtype = Sizes(whole.batch, whole.m, whole.n, whole.k), whole.c.tensor.dtype
    most_cost = _MOST_BLOCK_COST // (_FLOAT64_COST if dtype == FLOAT64 else 1)
    for batch, m, n, k in blocks(sizes, most_cost, whole_sums=dtype.itemsize == 2):
        block = Sizes(*(span.stop - span.start for span in (batch, m, n, k)))
        if block == sizes:
            gpu.gemm(whole)
            return
        a, b = _part(whole.a, batch, m, k), _part(whole.b, batch, k, n)
        c, adds = _part(whole.c, batch, m, n), whole.accumulate or k.start > 0
        gpu.gemm(Gemm(a, b, c, block.m, block.n, block.k, block.batch, adds))


def _part(matrices: Matrices, batch: slice, rows: slice, across: slice) -> Matrices:
    row, column = (across.start, rows.start) if matrices.transposed else (rows.start, across.start)
    first = batch.start * matrices.batch_stride + row * matrices.row_stride + column
    return replace(matrices, tensor=matrices.tensor.at(first))
