"""Launches the resize kernels."""

import functools
import math

import numpy as np

from opwire_kernels.devices.cuda.gpu import BLOCK, VECTOR_BYTES, GpuRun, GpuTensor, vector_width
from opwire_kernels.devices.cuda.kernel import Module, divisor, instance, struct
from opwire_kernels.ops.resize import algorithms, stages
from opwire_kernels.ops.resize.cuda import tables, tiles
from opwire_kernels.ops.resize.cuda.passes import MOVES, Launch, Pass, geometry
from opwire_kernels.ops.resize.spec import DTYPES, Resize
from opwire_kernels.ops.resize.stages import Stage, Window
from opwire_kernels.tensors import FLOAT32, INT16, UINT16, DType, ceil_div

_PICK_ROWS = 4  # resize.cu has the same number.
_WORDS = {1: "u8", 2: "u16", 4: "u32", 8: "u64", 16: "uint4"}
_CONVERSIONS = [
    pair for dtype in DTYPES for pair in ((dtype, dtype), (dtype, FLOAT32), (FLOAT32, dtype))
]
# Vectors of channels are not compiled for 16-bit integers, whose images have few channels.
_WIDE_CONVERSIONS = [pair for pair in _CONVERSIONS if not {INT16, UINT16} & set(pair)]
_MODULE = Module(
    "ops/resize/cuda/resize.cu",
    [
        *(instance("pick", word, 1) for word in _WORDS.values()),
        *(instance("direct", *pair, 1) for pair in _CONVERSIONS),
    ],
    wide=[
        *(instance("pick", word, VECTOR_BYTES // size) for size, word in _WORDS.items()),
        *(instance("direct", *pair, vector_width(pair[0])) for pair in _WIDE_CONVERSIONS),
    ],
)


def _pick(gpu: GpuRun, problem: Resize, *tensors: GpuTensor) -> None:
    _pick_pass(problem).run(gpu, *tensors)


def _tiled(gpu: GpuRun, problem: Resize, *tensors: GpuTensor) -> None:
    _tiled_pass(problem).run(gpu, *tensors)


def _direct(
    gpu: GpuRun, problem: Resize, source: GpuTensor, result: GpuTensor, *workspace: GpuTensor
) -> None:
    passes = _direct_passes(problem)
    partials, table_space = workspace[: len(passes) - 1], workspace[len(passes) - 1 :]
    for each, target in zip(passes, (*partials, result), strict=True):
        each.run(gpu, source, target, *table_space)
        source = target


@functools.lru_cache(maxsize=256)
def _pick_pass(problem: Resize) -> Pass:
    itemsize = problem.source.dtype.itemsize
    pixel_bytes = problem.whole.inner * itemsize
    word_bytes = math.gcd(pixel_bytes, VECTOR_BYTES)
    in_words = problem.whole.with_inner(pixel_bytes // word_bytes)
    return Pass(in_words, functools.partial(_pick_launch, word_bytes, word_bytes // itemsize))


@functools.lru_cache(maxsize=256)
def _tiled_pass(problem: Resize) -> Pass:
    return Pass(problem.whole, functools.partial(tiles.launch, problem.source.dtype))


@functools.lru_cache(maxsize=256)
def _direct_passes(problem: Resize) -> tuple[Pass, ...]:
    every_stage, dtype = stages.split(problem.whole), problem.source.dtype
    between = [FLOAT32] * (len(every_stage) - 1)
    steps = zip(every_stage, (dtype, *between), (*between, dtype), strict=True)
    return tuple(
        Pass(stage, functools.partial(_direct_launch, source, target))
        for stage, source, target in steps
    )


def _pick_launch(
    word_bytes: int, word_elements: int, stage: Stage, rows: Window, columns: Window
) -> Launch:
    width = vector_width(np.dtype(f"V{word_bytes}"), stage.target_strides.middle)
    per_line = columns.length * stage.inner // width
    row_groups = ceil_div(rows.length, _PICK_ROWS)
    threads = stage.outer * row_groups * stage.middle * per_line
    shape = struct(
        geometry=geometry(stage, rows, columns),
        threads_per_line=divisor(per_line),
        row_groups=divisor(row_groups),
        threads=threads,
    )
    kernel = _MODULE.kernel("pick", _WORDS[word_bytes], width)
    elements = BLOCK * _PICK_ROWS * width * word_elements
    return Launch(kernel, ceil_div(threads, BLOCK), elements * (1 + MOVES), shape)


def _direct_launch(
    source: DType, target: DType, stage: Stage, rows: Window, columns: Window
) -> Launch:
    width = vector_width(source, stage.inner) if (source, target) in _WIDE_CONVERSIONS else 1
    per_line = columns.length * stage.inner // width
    blocks = ceil_div(stage.lines(rows) * per_line, BLOCK)
    shape = struct(geometry=geometry(stage, rows, columns), threads_per_line=divisor(per_line))
    kernel = _MODULE.kernel("direct", source, target, width)
    return Launch(kernel, blocks, BLOCK * width * (stage.taps + MOVES), shape)


MODULES = (_MODULE, tiles.MODULE, tables.MODULE)
ALGORITHMS = algorithms.listing(
    pick=_pick,
    tiled=_tiled,
    direct=_direct,
    tile_capacity=tiles.CAPACITY,
    workspace=tables.workspace,
)
