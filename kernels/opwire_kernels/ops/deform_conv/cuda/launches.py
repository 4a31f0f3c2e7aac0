"""The CUDA kernels of deformable convolution, and a function that launches each."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from opwire_kernels.devices.cuda.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor
from opwire_kernels.devices.cuda.kernel import (
    Kernel,
    Module,
    divisor,
    instance,
    short_divisor,
    struct,
)
from opwire_kernels.ops.deform_conv.columns import Chunk, spans
from opwire_kernels.ops.deform_conv.cuda.taps import (
    MOST_CHANNELS,
    TapLayout,
    carried_floats,
    layout_of_taps,
)
from opwire_kernels.ops.deform_conv.spec import DTYPES, DeformConv, tap_work
from opwire_kernels.tensors import FLOAT32, FLOAT64, INT32, INT64, ceil_div

# As in the sources.
_TILE_BITS = 11
_STEPS = 8
_WARP = 32

_MIN_SIDE_BITS = 3  # So that the other side of a tile is no longer than a block.
_MOST_TILES = 1 << 30  # `transpose` numbers them with 32 bits.
_TILE_WORK = 8 << _TILE_BITS  # Of a block that only moves its elements.
_SCATTER_COST = 4  # Relative to sampling. Atomic adds to the same pixel wait for each other.
_WORK_TO_WALK = 1 << 15  # For each channel of a long tap: one warp works while the GPU idles.
_FIRST_WITH_VECTOR_ATOMICS = 90

WIDENED = list(dict.fromkeys((dtype, column) for dtype in DTYPES for column in (dtype, FLOAT32)))
_SUMMED = list(itertools.product(DTYPES, (FLOAT32, FLOAT64)))

_SAMPLE = Module(
    "ops/deform_conv/cuda/sample.cu",
    [instance("sample_columns", *types, 1, INT64) for types in WIDENED],
    wide=[
        instance("sample_columns", dtype, column, VECTOR_BYTES // column.itemsize, INT32)
        for dtype, column in WIDENED
    ],
)
_SPREAD = Module(
    "ops/deform_conv/cuda/spread.cu",
    [instance("spread_columns", *types, 1, INT64) for types in _SUMMED],
    wide=[instance("spread_columns", dtype, FLOAT32, 4, INT32) for dtype in DTYPES],
)
_ARRANGE = Module(
    "ops/deform_conv/cuda/arrange.cu",
    [instance("transpose", *types) for types in WIDENED]
    + [instance("transpose", sums, dtype) for dtype, sums in _SUMMED]
    + [instance("pack", *types) for types in WIDENED]
    + [instance("unpack", dtype) for dtype in DTYPES],
)
MODULES = (_SAMPLE, _SPREAD, _ARRANGE)


class Sources(NamedTuple):
    """What taps read. Each starts at the first loaded sample."""

    images: GpuTensor
    offset: GpuTensor
    mask: GpuTensor | None


class Gradients(NamedTuple):
    """What `spread_columns` writes. It skips the work for those that are None."""

    offset: GpuTensor | None = None
    mask: GpuTensor | None = None
    sums: GpuTensor | None = None
    peaks: GpuTensor | None = None


def term_bits(problem: DeformConv) -> int:
    """No element of x_grad has more than 2**bits terms."""
    return (problem.window.output_pixels * problem.window.taps - 1).bit_length()


class Launcher:
    def __init__(self, gpu: GpuRun, problem: DeformConv) -> None:
        self._gpu, self._problem = gpu, problem

    def sample_columns(self, chunk: Chunk, sources: Sources, columns: GpuTensor) -> None:
        layout = layout_of_taps(self._problem, chunk, VECTOR_BYTES // columns.dtype.itemsize)
        types = self._problem.dtype, columns.dtype, layout.width, layout.index_type
        kernel = _SAMPLE.kernel("sample_columns", *types)
        for channel, count in self._channel_spans():
            images, part = _from(channel, sources.images, columns)
            self._over_taps(kernel, layout, count, 1, images, sources.offset, sources.mask, part)

    def spread_columns(
        self, chunk: Chunk, sources: Sources, columns: GpuTensor, gradients: Gradients
    ) -> None:
        sum_type = FLOAT32 if gradients.peaks is None else FLOAT64
        # Scalar atomics fill whole sectors only if neighbouring threads take neighbouring channels.
        vector_atomics = self._gpu.target.compute_capability >= _FIRST_WITH_VECTOR_ATOMICS
        wide = sum_type == FLOAT32 and (vector_atomics or gradients.sums is None)
        layout = layout_of_taps(self._problem, chunk, 4 if wide else 1)
        types = self._problem.dtype, sum_type, layout.width, layout.index_type
        headroom = 3.0 * 2 ** max(2, term_bits(self._problem))
        kernel = _SPREAD.kernel("spread_columns", *types)
        cost = _SCATTER_COST if gradients.sums or gradients.peaks else 1
        carried = None
        if gradients.mask and (floats := carried_floats(self._problem, chunk.length)):
            carried = columns.at(columns.size - floats)
            self._gpu.zero(carried)
        for channel, count in self._channel_spans():
            images = sources.images.at(channel) if channel and gradients.mask else sources.images
            part, sums, peaks = _from(channel, columns, gradients.sums, gradients.peaks)
            inputs = images, sources.offset, sources.mask, part
            results = gradients.offset, gradients.mask, carried, sums, peaks
            self._over_taps(kernel, layout, count, cost, *inputs, *results, headroom)

    def transpose(
        self, source: GpuTensor, target: GpuTensor, count: int, rows: int, columns: int
    ) -> None:
        tiles, tiling = _tiling(rows, columns)
        kernel = _ARRANGE.kernel("transpose", source.dtype, target.dtype)
        for first, matrices in spans(count, max(1, _MOST_TILES // tiles)):
            tensors = _from(first * rows * columns, source, target)
            self._gpu.launch_in_slices(
                kernel, matrices * tiles, BLOCK, _TILE_WORK, *tensors, *tiling
            )

    def pack(self, chunk: Chunk, grad: GpuTensor, matrix: GpuTensor) -> None:
        self._over_outputs(_ARRANGE.kernel("pack", grad.dtype, matrix.dtype), chunk, grad, matrix)

    def unpack(self, chunk: Chunk, matrix: GpuTensor, bias: GpuTensor | None, y: GpuTensor) -> None:
        self._over_outputs(_ARRANGE.kernel("unpack", y.dtype), chunk, matrix, bias, y)

    def _channel_spans(self) -> Iterator[tuple[int, int]]:
        """The channels of a deformable group that each launch takes: nearly always all of them."""
        for first, count in spans(self._problem.depth, MOST_CHANNELS):
            yield first, count
            if count < self._problem.depth:
                self._gpu.account(count * _WORK_TO_WALK)

    def _over_taps(
        self, kernel: Kernel, layout: TapLayout, channels: int, cost: int, *arguments: Any
    ) -> None:
        work = cost * layout.block_taps * tap_work(channels)
        sizes = np.int32(channels), *layout.structs
        self._gpu.launch_in_slices(kernel, layout.blocks, BLOCK, work, *arguments, *sizes)

    def _over_outputs(self, kernel: Kernel, chunk: Chunk, *tensors: GpuTensor | None) -> None:
        channels, pixels = self._problem.out_channels, self._problem.window.output_pixels
        blocks = ceil_div(chunk.length * ceil_div(channels, _STEPS), BLOCK)
        positions = _positions(chunk, channels, pixels)
        self._gpu.launch_in_slices(kernel, blocks, BLOCK, _TILE_WORK, *tensors, positions)


def _from(element: int, *tensors: GpuTensor | None) -> tuple[GpuTensor | None, ...]:
    return tuple(tensor and tensor.at(element) for tensor in tensors) if element else tensors


@functools.lru_cache(maxsize=1024)
def _tiling(rows: int, columns: int) -> tuple[int, tuple[np.generic, ...]]:
    """The tiles in one matrix, and the arguments of `transpose` that follow its tensors."""
    column_bits = min(max((columns - 1).bit_length(), _MIN_SIDE_BITS), _TILE_BITS // 2)
    row_bits = min(max((rows - 1).bit_length(), _MIN_SIDE_BITS), _TILE_BITS - column_bits)
    column_bits = _TILE_BITS - row_bits
    down, across = ceil_div(rows, 1 << row_bits), ceil_div(columns, 1 << column_bits)
    sizes = *map(np.int64, (rows, columns, rows * columns)), *map(short_divisor, (down, across))
    # A gap after each row spreads the columns that a warp reads over the banks.
    pitch = (1 << column_bits) + max(1, _WARP >> row_bits)
    return down * across, (*sizes, *map(np.int32, (row_bits, column_bits, pitch)))


@functools.lru_cache(maxsize=1024)
def _positions(chunk: Chunk, channels: int, pixels: int) -> np.void:
    return struct(
        first=chunk.first,
        length=divisor(chunk.length),
        pitch=chunk.pitch,
        channels=channels,
        pixels=divisor(pixels),
    )
