"""matmul on the CPU: each thread takes tiles of the result, and NumPy multiplies their operands."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.blocks import Sizes, largest_block
from opwire_kernels.devices.cpu.device import CpuRun, Steps
from opwire_kernels.devices.cpu.products import Operand, multiply
from opwire_kernels.ops.matmul.spec import Matmul
from opwire_kernels.tensors import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    Array,
    DType,
    Shape,
    TensorSpec,
    ceil_div,
)

_LEAST_SHARED_COST = 1 << 24  # A smaller product is not worth another thread.
# Bounds on the elements of a block's operands and result. At the upper one, converting them takes a
# few milliseconds.
_LEAST_ELEMENTS, _MOST_ELEMENTS = 1 << 12, 1 << 21


@dataclass(frozen=True)
class _Tiling:
    dtype: DType  # The dtype that sums are computed in.
    tile: Shape  # The shape of one tile of `Matmul.c`.
    counts: Shape  # The number of tiles along each axis.
    block: Sizes  # One step: a tile, and how many terms of its sums are added at a time.
    workspace: tuple[TensorSpec, ...]  # For each thread: a, b, the sums and their next terms.


@functools.lru_cache(maxsize=256)
def _plan(problem: Matmul, target: Target) -> _Tiling:
    # BLAS has none of these. A sum of bools is true unless it is 0.
    dtype = FLOAT32 if problem.dtype in (FLOAT16, BFLOAT16, BOOL) else problem.dtype
    whole = problem.sizes
    affordable = target.workspace_budget // (2 * target.threads * dtype.itemsize)
    block = largest_block(
        whole,
        max(whole.cost * 3 // (2 * target.threads), _LEAST_SHARED_COST),
        min(max(affordable, _LEAST_ELEMENTS), _MOST_ELEMENTS),
    )
    tile = (*_box(problem.batch, block.batch), block.m, block.n)
    counts = tuple(map(ceil_div, problem.c.shape, tile))
    batch, m, n, k = block
    lengths = m * k, k * n, m * n * (dtype != problem.dtype), m * n * (k < whole.k)
    workers = min(target.threads, math.prod(counts))
    workspace = tuple(TensorSpec((workers, batch * length), dtype) for length in lengths)
    return _Tiling(dtype, tile, counts, block, workspace)


def _box(shape: Shape, most: int) -> Shape:
    """The shape of a box of at most `most` consecutive elements. The last axes fill first."""
    box: Shape = ()
    for length in reversed(shape):
        box = (min(length, most), *box)
        most = max(1, most // length)
    return box


def _run(cpu: CpuRun, problem: Matmul, x1: Array, x2: Array, y: Array, *workspace: Array) -> None:
    tiling, c = _plan(problem, cpu.target), y.reshape(problem.c.shape)
    a, b = (
        np.broadcast_to(x.reshape(operand.shape), (*problem.batch, *operand.shape[-2:]))
        for x, operand in ((x1, problem.a), (x2, problem.b))
    )

    def operand(part: Array, scratch: Array) -> Operand:
        """Copies `part` unless it is dense, or so thin that a copy takes as long as the product."""
        in_place = part.flags.c_contiguous or (tiling.block.batch == 1 and tiling.block.is_thin)
        if part.dtype != tiling.dtype or not in_place:
            source, part = part, _shaped(scratch, part.shape)
            part[...] = source
        return Operand(part.reshape(-1, *part.shape[-2:]))

    def compute(worker: int, number: int) -> Steps:
        a_scratch, b_scratch, sums, terms = (array[worker] for array in workspace)
        places = zip(np.unravel_index(number, tiling.counts), tiling.tile, strict=True)
        *batch, rows, columns = (slice(i * length, (i + 1) * length) for i, length in places)
        tile = c[*batch, rows, columns]
        tile = tile.reshape(-1, *tile.shape[-2:])  # A view: a tile has one matrix, or whole ones.
        sums = _shaped(sums, tile.shape) if sums.size else tile
        for first in range(0, problem.sizes.k, tiling.block.k):
            depth = slice(first, first + tiling.block.k)
            left = operand(a[*batch, rows, depth], a_scratch)
            right = operand(b[*batch, depth, columns], b_scratch)
            product = _shaped(terms, tile.shape) if first else sums
            yield from multiply(left, right, product)
            if first:
                sums += product
        if sums is not tile:
            tile[...] = sums

    workers = len(workspace[0])
    cpu.stepwise(compute, math.prod(tiling.counts), problem.work, workers=workers, blas=True)


def _shaped(scratch: Array, shape: Shape) -> Array:
    return scratch[: math.prod(shape)].reshape(shape)


def _workspace(problem: Matmul, target: Target) -> tuple[TensorSpec, ...]:
    return _plan(problem, target).workspace


ALGORITHMS = {"matmul": (Algorithm("tiles", _run, deterministic=True, workspace=_workspace),)}
