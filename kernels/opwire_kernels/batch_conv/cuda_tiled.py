"""Launches tiled.cu: quantised convolution as a matrix product, on dp4a or on tensor cores."""

import functools
from collections.abc import Callable

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.batch_conv.cuda_launch import geometry_struct, output_struct
from opwire_kernels.batch_conv.spec import BatchConv
from opwire_kernels.devices.gpu import GpuRun, GpuTensor
from opwire_kernels.devices.kernel import Module, divisor, instance, struct
from opwire_kernels.tensors import INT32, TensorSpec, ceil_div, spec

# As in products.cuh.
_TILE_CHANNELS = 64
_TILE_PIXELS = 128
_TILE_DEPTH = 16
_TILE_THREADS = 128

_PACK = 4  # Channels in a word.
_MIN_CHANNELS = 5  # Fewer are one thread's share in `direct`, and would leave a tile all but empty.
_MAX_DEPTH = 1 << 16  # words; the range of SmallDivisor
_MAX_POSITION = 2**31 - 1

# The gathers of gathers.cuh.
_POINTWISE = "Pointwise<false>"
_WIDE = "Pointwise<true>"
_TABULATED = "Tabulated"
_WINDOWED = "Windowed"

MODULE = Module(
    "batch_conv/tiled.cu",
    [
        instance("tiled", _POINTWISE, "Dp4a"),
        instance("tiled", _TABULATED, "Dp4a"),
        instance("tiled", _WINDOWED, "Mma"),
        instance("pack_channels", 1),
        "tabulate_offsets",
    ],
    wide=[
        instance("tiled", _WIDE, "Dp4a"),
        instance("tiled", _WIDE, "Mma"),
        instance("pack_channels", 4),
    ],
)


def _packs(problem: BatchConv) -> int:
    return ceil_div(problem.in_channels, _PACK)


def _depth(problem: BatchConv) -> int:
    return _packs(problem) * problem.window.taps


def _pixel_tiles(problem: BatchConv) -> int:
    return ceil_div(problem.window.output_pixels, _TILE_PIXELS)


def _tile_objection(problem: BatchConv, target: Target) -> str | None:
    window = problem.window
    if not problem.quantised:
        return "needs int8"
    if problem.out_channels < _MIN_CHANNELS:
        return f"needs {_MIN_CHANNELS} or more output channels in each group"
    if problem.out_channels % problem.layout.pack:
        return "needs, in NCHW4, a multiple of 4 output channels in each group"
    if _depth(problem) > _MAX_DEPTH:
        return f"needs a filter of at most {_MAX_DEPTH} packs of 4 weights"
    padded = (length + 2 * side for length, side in zip(window.input, window.padding, strict=True))
    if max(_packs(problem) * window.input_pixels, window.output_pixels, *padded) > _MAX_POSITION:
        return "needs positions inside one sample to fit in 32 bits"
    return None


def _mma_objection(problem: BatchConv, target: Target) -> str | None:
    if target.compute_capability < 75:
        return "needs compute capability 7.5"
    return _tile_objection(problem, target)


def _gemm_objection(problem: BatchConv, target: Target) -> str | None:
    window = problem.window
    if (window.filter, window.stride, window.padding) != ((1, 1), (1, 1), (0, 0)):
        return "needs a 1x1 filter, stride 1 and no padding"
    return _tile_objection(problem, target)


def _wide_objection(problem: BatchConv, target: Target) -> str | None:
    if problem.window.output_pixels % 4:
        return "needs a multiple of 4 pixels"
    return _gemm_objection(problem, target)


def _packed_size(problem: BatchConv, outer: int, inner: int) -> int:
    """Words for a packed copy of [outer, channels, inner], or 0 if it is laid out so already."""
    if problem.layout.pack == _PACK or (inner == 1 and problem.in_channels % _PACK == 0):
        return 0
    return outer * _packs(problem) * inner


def _workspace(gather: str, problem: BatchConv, target: Target) -> tuple[TensorSpec, ...]:
    """Packed x, packed weight and offsets. Those that the call does without are empty."""
    window = problem.window
    x = _packed_size(problem, problem.convolutions, window.input_pixels)
    weight = _packed_size(problem, problem.convolutions * problem.out_channels, window.taps)
    offsets = 0
    if gather == _TABULATED:
        tile = window.taps * _TILE_PIXELS
        affordable = (target.workspace_budget // INT32.itemsize - x - weight) // tile
        offsets = tile * max(1, min(_pixel_tiles(problem), affordable))
    return spec(x, INT32), spec(weight, INT32), spec(offsets, INT32)


def _as_words(
    gpu: GpuRun, problem: BatchConv, source: GpuTensor, packed: GpuTensor, inner: int
) -> GpuTensor:
    if not packed.size:
        return source.view(INT32)
    width = 1 if inner % 4 else 4
    sizes = packed.size, problem.in_channels, divisor(_packs(problem)), divisor(inner)
    kernel = MODULE.kernel("pack_channels", width)
    gpu.launch_over(kernel, packed.size // width, source, packed, *sizes)
    return packed


def _small_divisor(value: int) -> np.void:
    return struct(multiplier=np.uint64(ceil_div(1 << 32, value)), value=np.uint32(value))


@functools.lru_cache(maxsize=256)
def _structs(problem: BatchConv) -> tuple[np.void, np.void, np.void]:
    """Image, Tiling and Output. They are kept, being slow to build."""
    window = problem.window
    image = struct(
        geometry=geometry_struct(problem),
        filter_height=_small_divisor(window.filter[0]),
        filter_width=_small_divisor(window.filter[1]),
        taps=_small_divisor(window.taps),
        pixels=np.uint32(window.input_pixels),
        words=_packs(problem) * window.input_pixels,
    )
    tiling = struct(
        convolutions=divisor(problem.convolutions),
        channel_tiles=divisor(ceil_div(problem.out_channels, _TILE_CHANNELS)),
        depth=np.uint32(_depth(problem)),
    )
    return image, tiling, output_struct(problem)


def _run(
    gather: str,
    product: str,
    gpu: GpuRun,
    problem: BatchConv,
    x: GpuTensor,
    weight: GpuTensor,
    bias: GpuTensor | None,
    z: GpuTensor | None,
    y: GpuTensor,
    packed_x: GpuTensor,
    packed_weight: GpuTensor,
    offsets: GpuTensor,
) -> None:
    window = problem.window
    if gather == _WINDOWED and _wide_objection(problem, gpu.target) is None:
        gather = _WIDE  # There are no positions to work out.
    kernel = MODULE.kernel("tiled", gather, product)
    x = _as_words(gpu, problem, x, packed_x, window.input_pixels)
    weight = _as_words(gpu, problem, weight, packed_weight, window.taps)
    image, tiling, output = _structs(problem)
    table = offsets if offsets.size else None
    arguments = table, x, weight, bias, z, y, image, tiling, output

    tiles = _pixel_tiles(problem)
    step = offsets.size // (window.taps * _TILE_PIXELS) or tiles
    blocks_per_tile = problem.convolutions * ceil_div(problem.out_channels, _TILE_CHANNELS)
    block_work = _TILE_CHANNELS * _TILE_PIXELS * (_depth(problem) + _TILE_DEPTH)
    for first in range(0, tiles, step):
        count = min(step, tiles - first)
        if table is not None:
            tabulate = MODULE.kernel("tabulate_offsets")
            gpu.launch(tabulate, count * window.taps, _TILE_PIXELS, table, first, image)
        blocks = count * blocks_per_tile
        gpu.launch_in_slices(kernel, blocks, _TILE_THREADS, block_work, first, *arguments)


def _algorithm(
    name: str, gather: str, product: str, objection: Callable[[BatchConv, Target], str | None]
) -> Algorithm:
    return Algorithm(
        name,
        functools.partial(_run, gather, product),
        deterministic=True,
        objection=objection,
        workspace=functools.partial(_workspace, gather),
    )


ALGORITHMS = (
    _algorithm("mma_implicit_gemm", _WINDOWED, "Mma", _mma_objection),
    _algorithm("dp4a_gemm_wide", _WIDE, "Dp4a", _wide_objection),
    _algorithm("dp4a_gemm", _POINTWISE, "Dp4a", _gemm_objection),
    _algorithm("dp4a_implicit_gemm", _TABULATED, "Dp4a", _tile_objection),
)
