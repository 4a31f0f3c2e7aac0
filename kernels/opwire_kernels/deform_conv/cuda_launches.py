"""The CUDA kernels of deformable convolution, and a function that launches each."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from opwire_kernels.deform_conv.columns import Chunk
from opwire_kernels.deform_conv.spec import DTYPES, DeformConv
from opwire_kernels.devices.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor, vector_width
from opwire_kernels.devices.kernel import Kernel, Module, divisor, instance, struct
from opwire_kernels.tensors import FLOAT32, FLOAT64, ceil_div, round_up
from opwire_kernels.window import Window

# As in the sources.
_RUN = 32
_TILE_BITS = 11
_STEPS = 8

_MIN_SIDE_BITS = 3  # So that the other side of a tile is no longer than a block.
_MAX_TEAM = 32
_MAX_WIDE_TEAM = 8  # So many vectors fill a cache line.
_VECTORS_PER_THREAD = 8  # Enough to dwarf the locating, and few enough to leave many blocks.
_FIRST_WITH_VECTOR_ATOMICS = 90

_WIDENED = list(dict.fromkeys((dtype, column) for dtype in DTYPES for column in (dtype, FLOAT32)))
_SUMMED = list(itertools.product(DTYPES, (FLOAT32, FLOAT64)))

_SAMPLE = Module(
    "deform_conv/sample.cu",
    [instance("sample_columns", *types, 1) for types in _WIDENED],
    wide=[
        instance("sample_columns", dtype, column, VECTOR_BYTES // column.itemsize)
        for dtype, column in _WIDENED
    ],
)
_SPREAD = Module(
    "deform_conv/spread.cu",
    [instance("spread_columns", *types, 1) for types in _SUMMED],
    wide=[instance("spread_columns", dtype, FLOAT32, 4) for dtype in DTYPES],
)
_ARRANGE = Module(
    "deform_conv/arrange.cu",
    [instance("transpose", *types) for types in _WIDENED]
    + [instance("transpose", sums, dtype) for dtype, sums in _SUMMED]
    + [instance("pack", *types) for types in _WIDENED]
    + [instance("unpack", dtype) for dtype in DTYPES],
)
MODULES = (_SAMPLE, _SPREAD, _ARRANGE)


class Sources(NamedTuple):
    """What taps read. Each starts at the first sample at hand."""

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
        window = problem.window
        self._geometry = struct(
            vertical=_axis(window, 0),
            horizontal=_axis(window, 1),
            filter_width=divisor(window.filter[1]),
            taps=divisor(window.taps),
            output_width=divisor(window.output[1]),
            output_pixels=divisor(window.output_pixels),
            groups=divisor(problem.deformable_groups),
            depth=problem.depth,
        )

    def sample_columns(self, chunk: Chunk, sources: Sources, columns: GpuTensor) -> None:
        width = vector_width(columns.dtype, self._problem.depth)
        kernel = _SAMPLE.kernel("sample_columns", self._problem.dtype, columns.dtype, width)
        self._over_taps(kernel, chunk, width, *sources, columns)

    def spread_columns(
        self, chunk: Chunk, sources: Sources, columns: GpuTensor, gradients: Gradients
    ) -> None:
        sum_type = FLOAT32 if gradients.peaks is None else FLOAT64
        # Scalar atomics fill whole sectors only if neighbouring threads take neighbouring channels.
        vector_atomics = self._gpu.target.compute_capability >= _FIRST_WITH_VECTOR_ATOMICS
        wide = sum_type == FLOAT32 and (vector_atomics or gradients.sums is None)
        width = vector_width(FLOAT32, self._problem.depth) if wide else 1
        kernel = _SPREAD.kernel("spread_columns", self._problem.dtype, sum_type, width)
        headroom = 3.0 * 2 ** max(2, term_bits(self._problem))
        self._over_taps(kernel, chunk, width, *sources, columns, *gradients, headroom)

    def transpose(
        self, source: GpuTensor, target: GpuTensor, count: int, rows: int, columns: int
    ) -> None:
        column_bits = min(max((columns - 1).bit_length(), _MIN_SIDE_BITS), _TILE_BITS // 2)
        row_bits = min(max((rows - 1).bit_length(), _MIN_SIDE_BITS), _TILE_BITS - column_bits)
        column_bits = _TILE_BITS - row_bits
        down, across = ceil_div(rows, 1 << row_bits), ceil_div(columns, 1 << column_bits)
        tiles = divisor(down), divisor(across), np.int32(row_bits), np.int32(column_bits)
        kernel = _ARRANGE.kernel("transpose", source.dtype, target.dtype)
        self._gpu.launch(
            kernel, count * down * across, BLOCK, source, target, rows, columns, *tiles
        )
        self._gpu.account(count * rows * columns)

    def pack(self, chunk: Chunk, grad: GpuTensor, matrix: GpuTensor) -> None:
        self._over_outputs(_ARRANGE.kernel("pack", grad.dtype, matrix.dtype), chunk, grad, matrix)

    def unpack(self, chunk: Chunk, matrix: GpuTensor, bias: GpuTensor | None, y: GpuTensor) -> None:
        self._over_outputs(_ARRANGE.kernel("unpack", y.dtype), chunk, matrix, bias, y)

    def _over_taps(self, kernel: Kernel, chunk: Chunk, width: int, *arguments: Any) -> None:
        problem = self._problem
        teams = _teams(problem.depth, width)
        taps = round_up(chunk.length, _RUN) * problem.mask_channels
        blocks = ceil_div(taps, int(teams["block_taps"]))
        layout = self._geometry, struct(**chunk._asdict()), teams
        self._gpu.launch(kernel, blocks, BLOCK, *arguments, *layout)
        self._gpu.account(chunk.length * problem.sampling_work)

    def _over_outputs(self, kernel: Kernel, chunk: Chunk, *tensors: GpuTensor | None) -> None:
        problem = self._problem
        positions = struct(
            first=chunk.first,
            length=divisor(chunk.length),
            pitch=chunk.pitch,
            channels=problem.out_channels,
            pixels=divisor(problem.window.output_pixels),
        )
        threads = chunk.length * ceil_div(problem.out_channels, _STEPS)
        self._gpu.launch_over(kernel, threads, *tensors, positions)


def _teams(depth: int, width: int) -> np.void:
    vectors = depth // width
    size = min(1 << (vectors - 1).bit_length(), _MAX_TEAM if width == 1 else _MAX_WIDE_TEAM)
    turns = min(size, ceil_div(_VECTORS_PER_THREAD * size, vectors))
    return struct(bits=np.int32(size.bit_length() - 1), block_taps=np.int32(BLOCK // size * turns))


def _axis(window: Window, axis: int) -> np.void:
    length = window.input[axis]
    limit = np.float32(length)
    return struct(
        length=length,
        stride=window.stride[axis],
        padding=window.padding[axis],
        dilation=window.dilation[axis],
        limit=limit if int(limit) >= length else np.nextafter(limit, np.float32(np.inf)),
    )
