"""Launches tiled.cu: quantised convolution as a matrix product, on dp4a or on tensor cores."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cuda.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor
from opwire_kernels.devices.cuda.kernel import Module, divisor, instance, short_divisor, struct
from opwire_kernels.ops.batch_conv.cuda.launch import channel_scales_table, output_struct
from opwire_kernels.ops.batch_conv.spec import BatchConv
from opwire_kernels.tensors import INT32, TensorSpec, ceil_div, spec

# As in tile.cuh.
_TILE_CHANNELS = 64
_TILE_PIXELS = 128
_TILE_DEPTH = 16
_TILE_THREADS = 256

_PACKING_BLOCK_ITEMS = 4 * BLOCK  # As in packs.cuh.
_PACKING_BLOCK_BYTES = _PACKING_BLOCK_ITEMS * 2 * VECTOR_BYTES  # Read and written, at most.

_PACK = 4  # Channels in a word.
_MIN_CHANNELS = 5  # Fewer would leave a tile almost empty, and `direct` serves them well.
_MAX_DEPTH = 32_000  # words. A block cannot pause, so longer sums are left to `direct`.
_MAX_POSITION = 2**31 - 1
_MAX_SMALL_WINDOW = 32  # The filter's height plus its width.
# Every tile of channels packs the image again. With more channels, one packed copy is cheaper.
_MAX_PLANAR_CHANNELS = 2 * _TILE_CHANNELS

# The gathers of gathers.cuh.
_WIDE = "Wide<false>"
_PLANAR = "Wide<true>"
_POINTWISE = "Pointwise"
_SMALL_WINDOW = "Windowed<SmallWindow>"
_ANY_WINDOW = "Windowed<AnyWindow>"

_ChooseGather = Callable[[BatchConv], str]

MODULE = Module(
    "ops/batch_conv/cuda/tiled.cu",
    [
        instance("tiled", _SMALL_WINDOW, "Mma"),
        instance("tiled", _ANY_WINDOW, "Mma"),
        instance("tiled", _POINTWISE, "Dp4a"),
        instance("tiled", _ANY_WINDOW, "Dp4a"),
    ],
    wide=[
        instance("tiled", _PLANAR, "Mma"),
        instance("tiled", _WIDE, "Mma"),
        instance("tiled", _WIDE, "Dp4a"),
        "pack_channels",
    ],
)


def _packs(problem: BatchConv) -> int:
    return ceil_div(problem.in_channels, _PACK)


def _depth(problem: BatchConv) -> int:
    return _packs(problem) * problem.window.taps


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


def _is_pointwise(problem: BatchConv) -> bool:
    window = problem.window
    return (window.filter, window.stride, window.padding) == ((1, 1), (1, 1), (0, 0))


def _gemm_objection(problem: BatchConv, target: Target) -> str | None:
    if not _is_pointwise(problem):
        return "needs a 1x1 filter, stride 1 and no padding"
    return _tile_objection(problem, target)


def _wide_objection(problem: BatchConv, target: Target) -> str | None:
    if problem.window.output_pixels % 4:
        return "needs a multiple of 4 pixels"
    return _gemm_objection(problem, target)


def _mma_gather(problem: BatchConv) -> str:
    """The cheapest gather that can read the image."""
    window = problem.window
    if _is_pointwise(problem) and window.output_pixels % 4 == 0:
        planes = problem.layout.pack == 1 and problem.in_channels % _PACK == 0
        return _PLANAR if planes and problem.out_channels <= _MAX_PLANAR_CHANNELS else _WIDE
    # No corner of a window, and no tap from its corner, is further away than `reach` words.
    rows, columns = window.padding
    margin = rows * window.input[1] + columns
    reach = _packs(problem) * window.input_pixels + 2 * margin
    small = sum(window.filter) <= _MAX_SMALL_WINDOW and reach <= _MAX_POSITION
    return _SMALL_WINDOW if small else _ANY_WINDOW


def _packed_sizes(problem: BatchConv, gather: str) -> tuple[int, int]:
    """Words in the packed copies of x and the weight; 0 for one that can be read as it is."""
    if problem.layout.pack == _PACK or gather == _PLANAR:
        return 0, 0

    def size(outer: int, inner: int) -> int:
        packed_already = inner == 1 and problem.in_channels % _PACK == 0
        return 0 if packed_already else outer * _packs(problem) * inner

    filters = problem.convolutions * problem.out_channels
    window = problem.window
    return size(problem.convolutions, window.input_pixels), size(filters, window.taps)


def _packing(problem: BatchConv, words: int, inner: int) -> tuple[int, np.void]:
    """The blocks and the Packing for one tensor."""
    width = 1 if inner % 4 else 4
    return ceil_div(words // width, _PACKING_BLOCK_ITEMS), struct(
        items=words // width,
        packs=divisor(_packs(problem)),
        pack_items=divisor(inner // width),
        missing_channels=np.int32(-problem.in_channels % _PACK),
        wide=width > 1,
    )


def _axis_struct(problem: BatchConv, axis: int) -> np.void:
    walk = {name: np.uint32(move % 2**32) for name, move in problem.walk(axis)._asdict().items()}
    window = problem.window
    return struct(
        length=np.uint32(window.input[axis]), **walk, taps=short_divisor(window.filter[axis])
    )


def _image_struct(problem: BatchConv) -> np.void:
    window = problem.window
    return struct(
        words=_packs(problem) * window.input_pixels,
        pixels=np.uint32(window.input_pixels),
        output_pixels=np.uint32(window.output_pixels),
        depth=np.uint32(_depth(problem)),
        output_width=short_divisor(window.output[1]),
        down=_axis_struct(problem, 0),
        across=_axis_struct(problem, 1),
    )


class _Launches(NamedTuple):
    """All that a call needs beside its tensors."""

    pack_blocks: int
    pack_arguments: tuple[np.uint32, np.void, np.void]
    gather: str
    blocks: int
    block_work: int
    arguments: tuple[np.void, np.void, np.void]


@functools.lru_cache(maxsize=256)  # Structs are slow to build.
def _launches(problem: BatchConv, choose: _ChooseGather) -> _Launches:
    window, gather = problem.window, choose(problem)
    x_words, weight_words = _packed_sizes(problem, gather)
    x_blocks, x_packing = _packing(problem, x_words, window.input_pixels)
    weight_blocks, weight_packing = _packing(problem, weight_words, window.taps)
    pixel_tiles = ceil_div(window.output_pixels, _TILE_PIXELS)
    channel_tiles = ceil_div(problem.out_channels, _TILE_CHANNELS)
    tiling = struct(pixel_tiles=divisor(pixel_tiles), channel_tiles=divisor(channel_tiles))
    return _Launches(
        pack_blocks=x_blocks + weight_blocks,
        pack_arguments=(np.uint32(x_blocks), x_packing, weight_packing),
        gather=gather,
        blocks=problem.convolutions * pixel_tiles * channel_tiles,
        block_work=_TILE_CHANNELS * _TILE_PIXELS * (_depth(problem) + _TILE_DEPTH),
        arguments=(_image_struct(problem), tiling, output_struct(problem)),
    )


def _algorithm(
    name: str,
    choose: _ChooseGather,
    product: str,
    objection: Callable[[BatchConv, Target], str | None],
) -> Algorithm:
    def workspace(problem: BatchConv, target: Target) -> tuple[TensorSpec, ...]:
        return tuple(spec(words, INT32) for words in _packed_sizes(problem, choose(problem)))

    def run(
        gpu: GpuRun,
        problem: BatchConv,
        x: GpuTensor,
        weight: GpuTensor,
        bias: GpuTensor | None,
        z: GpuTensor | None,
        y: GpuTensor,
        packed_x: GpuTensor,
        packed_weight: GpuTensor,
    ) -> None:
        plan = _launches(problem.cache_key, choose)
        if plan.pack_blocks:
            packing = x, weight, packed_x, packed_weight, *plan.pack_arguments
            pack = MODULE.kernel("pack_channels")
            with gpu.moving():
                gpu.launch_in_slices(pack, plan.pack_blocks, BLOCK, _PACKING_BLOCK_BYTES, *packing)
        x = packed_x if packed_x.size else x.view(INT32)
        weight = packed_weight if packed_weight.size else weight.view(INT32)
        kernel = MODULE.kernel("tiled", plan.gather, product)
        arguments = x, weight, bias, channel_scales_table(gpu, problem), z, y, *plan.arguments
        gpu.launch_in_slices(kernel, plan.blocks, _TILE_THREADS, plan.block_work, *arguments)

    return Algorithm(name, run, deterministic=True, objection=objection, workspace=workspace)


ALGORITHMS = (
    _algorithm("mma_implicit_gemm", _mma_gather, "Mma", _mma_objection),
    _algorithm("dp4a_gemm_wide", lambda _: _WIDE, "Dp4a", _wide_objection),
    _algorithm("dp4a_gemm", lambda _: _POINTWISE, "Dp4a", _gemm_objection),
    _algorithm("dp4a_implicit_gemm", lambda _: _ANY_WINDOW, "Dp4a", _tile_objection),
)
