"""conv2d on the GPU: columns and cuBLAS, or one kernel where a group has few output channels."""

import functools

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cuda.gpu import BLOCK, Gemm, GpuRun, GpuTensor, Matrices
from opwire_kernels.devices.cuda.kernel import Module, divisor, instance, struct
from opwire_kernels.devices.cuda.products import multiply
from opwire_kernels.ops.batch_conv.cuda.launch import geometry_struct
from opwire_kernels.ops.conv2d.spec import Conv2d
from opwire_kernels.ops.convert.cuda import convert
from opwire_kernels.ops.deform_conv.columns import Chunk, Chunks, even_step
from opwire_kernels.ops.deform_conv.cuda.chunks import MAX_LENGTH, operand_dtype, pitch_of
from opwire_kernels.ops.deform_conv.cuda.launches import WIDENED, Launcher
from opwire_kernels.ops.deform_conv.spec import DTYPES
from opwire_kernels.tensors import FLOAT32, TensorSpec, ceil_div

_ROWS = 16  # As in conv2d.cu.
_MAX_SIZE = 2**31 - 1  # Both conv2d.cu and cuBLAS count with 32 bits.
_WORK_PER_TAP = 16  # The work of finding and reading one pixel.
_WORK_TO_START = 64  # The work of starting one thread.
# Used even if the budget is smaller, since each chunk costs three launches.
_LEAST_CHUNK_BYTES = 1 << 16
_MAX_DIRECT_CHANNELS = 4
_MAX_DIRECT_DEPTH = 1024  # The most terms that one thread adds.

_MODULE = Module(
    "ops/conv2d/conv2d.cu",
    [instance("gather_columns", *types) for types in WIDENED]
    + [instance("convolve", dtype) for dtype in DTYPES],
)


@functools.lru_cache(maxsize=256)  # Structs are slow to build.
def _layer_struct(problem: Conv2d) -> np.void:
    return struct(
        geometry=geometry_struct(problem.as_batch_conv(problem.batch)),
        filter_height=divisor(problem.window.filter[0]),
        filter_width=divisor(problem.window.filter[1]),
        output_pixels=divisor(problem.window.output_pixels),
        out_channels=divisor(problem.out_channels),
        group_out_channels=divisor(problem.group_out_channels),
        channels=problem.channels,
        group_channels=problem.group_channels,
        image_pixels=problem.window.input_pixels,
    )


@functools.lru_cache(maxsize=1024)
def _chunk_struct(chunk: Chunk, rows: int) -> np.void:
    return struct(first=chunk.first, length=divisor(chunk.length), pitch=chunk.pitch, rows=rows)


def _block_work(taps: int) -> int:
    return BLOCK * (_WORK_TO_START + taps * _WORK_PER_TAP)


def _size_objection(problem: Conv2d, target: Target) -> str | None:
    if max(problem.filter_size, *problem.window.input) > _MAX_SIZE:
        return f"serves at most {_MAX_SIZE} weights in a filter, and pixels along a side of x"
    return None


def _direct_objection(problem: Conv2d, target: Target) -> str | None:
    if problem.group_out_channels > _MAX_DIRECT_CHANNELS or problem.filter_size > _MAX_DIRECT_DEPTH:
        return (
            f"needs at most {_MAX_DIRECT_CHANNELS} output channels in each group, "
            f"of at most {_MAX_DIRECT_DEPTH} weights each"
        )
    return _size_objection(problem, target)


def _direct(
    gpu: GpuRun,
    problem: Conv2d,
    x: GpuTensor,
    weight: GpuTensor,
    bias: GpuTensor | None,
    y: GpuTensor,
) -> None:
    kernel, blocks = _MODULE.kernel("convolve", x.dtype), ceil_div(y.size, BLOCK)
    arguments = x, weight, bias, y, _layer_struct(problem), y.size, np.int32(problem.filter_size)
    gpu.launch_in_slices(kernel, blocks, BLOCK, _block_work(problem.filter_size), *arguments)


def _chunk_length(problem: Conv2d, target: Target) -> int:
    """How many output pixels to compute at a time."""
    column_bytes = problem.column_size * operand_dtype(problem, target).itemsize
    room = max(target.workspace_budget, _LEAST_CHUNK_BYTES)
    fitting = room // (column_bytes + problem.out_channels * FLOAT32.itemsize)
    return even_step(problem.positions, min(fitting, MAX_LENGTH))


def _columns_workspace(problem: Conv2d, target: Target) -> tuple[TensorSpec, ...]:
    """A chunk's columns and sums, and a copy of the weights if they must have another dtype."""
    dtype, pitch = operand_dtype(problem, target), pitch_of(_chunk_length(problem, target))
    columns = TensorSpec((problem.column_size, pitch), dtype)
    sums = TensorSpec((problem.out_channels, pitch), FLOAT32)
    weights = [] if dtype == problem.dtype else [TensorSpec(problem.weight_size, dtype)]
    return columns, sums, *weights


def _columns(
    gpu: GpuRun,
    problem: Conv2d,
    x: GpuTensor,
    weight: GpuTensor,
    bias: GpuTensor | None,
    y: GpuTensor,
    columns: GpuTensor,
    sums: GpuTensor,
    wide_weight: GpuTensor | None = None,
) -> None:
    if wide_weight is not None:
        convert(gpu, weight, wide_weight)
    m, k, rows = problem.group_out_channels, problem.filter_size, problem.column_size
    weights = Matrices(wide_weight or weight, k, m * k)
    gather = _MODULE.kernel("gather_columns", x.dtype, columns.dtype)
    for chunk in Chunks(problem, problem.batch, _chunk_length(problem, gpu.target), pitch_of):
        blocks = ceil_div(chunk.length * ceil_div(rows, _ROWS), BLOCK)
        structs = _layer_struct(problem), _chunk_struct(chunk, rows)
        gpu.launch_in_slices(gather, blocks, BLOCK, _block_work(_ROWS), x, columns, *structs)
        pixels = Matrices(columns, chunk.pitch, k * chunk.pitch)
        products = Matrices(sums, chunk.pitch, m * chunk.pitch)
        multiply(gpu, Gemm(weights, pixels, products, m, chunk.length, k, problem.groups))
        Launcher(gpu, problem).unpack(chunk, sums, bias, y)


MODULES = (_MODULE,)
ALGORITHMS = {
    "conv2d": (
        Algorithm("direct", _direct, deterministic=True, objection=_direct_objection),
        Algorithm(
            "columns",
            _columns,
            deterministic=True,
            objection=_size_objection,
            workspace=_columns_workspace,
        ),
    )
}
