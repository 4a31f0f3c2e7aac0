"""The conversions on the CPU."""

import numpy as np

from opwire_kernels.algorithms import Algorithm, always
from opwire_kernels.devices.cpu.copying import copy
from opwire_kernels.devices.cpu.device import CpuRun
from opwire_kernels.ops.convert import reference
from opwire_kernels.ops.convert.cpu.cast import cast_elements
from opwire_kernels.ops.convert.cpu.relayout import move_cells, transpose_tiles
from opwire_kernels.ops.convert.spec import COMMON_DTYPES, Cast, Relayout
from opwire_kernels.tensors import Array, TensorSpec, ceil_div

_WORD_SIZES = (1, 2, 4, 8)
_PART_BYTES = 256 << 10  # A cell may be a whole row of an image, so longer ones move in parts.
_STRETCH = 1 << 15  # NumPy's temporaries for so many elements stay in the second-level cache.


def convert(cpu: CpuRun, x: Array, y: Array) -> None:
    """A plain cast, as a step of another operator. Both arrays are dense, and have one shape."""
    _cast(cpu, Cast(TensorSpec.of(x), TensorSpec.of(y), 1, 0), x, y)


def _cast(cpu: CpuRun, problem: Cast, x: Array, y: Array) -> None:
    if problem.is_copy:
        copy(cpu, y, x)
    elif problem.is_common:
        _cast_common(cpu, problem, x, y)
    else:
        _cast_any(cpu, problem, x.reshape(-1), y.reshape(-1))


def _cast_common(cpu: CpuRun, problem: Cast, x: Array, y: Array) -> None:
    source, target = ((_words(array, 1), COMMON_DTYPES.index(array.dtype)) for array in (x, y))
    arguments = *source, *target, problem.coefficients
    cpu.parallel(lambda _, start, stop: cast_elements(start, stop, *arguments), x.size, x.size)


def _cast_any(cpu: CpuRun, problem: Cast, x: Array, y: Array) -> None:
    """NumPy has a loop for every pair of dtypes, so the rarer pairs need nothing compiled."""

    def task(worker: int, start: int, stop: int) -> None:
        with np.errstate(all="ignore"):  # Overflow and NaN are legal data.
            for first in range(start, stop, _STRETCH):
                stretch = slice(first, min(first + _STRETCH, stop))
                y[stretch] = reference.cast(problem, x[stretch])

    cpu.parallel(task, x.size, x.size)


def _relayout(cpu: CpuRun, problem: Relayout, x: Array, y: Array) -> None:
    transposition = problem.transposition
    if transposition is None:
        copy(cpu, y, x.reshape(y.shape))
        return
    height, width = transposition.tile
    geometry = (
        np.array(transposition.batch, np.int64),
        (transposition.rows.length, transposition.rows.source_stride, height),
        (transposition.columns.length, transposition.columns.target_stride, width),
    )
    size = transposition.cell_bytes
    parts = ceil_div(size, _PART_BYTES)

    def task(worker: int, start: int, stop: int) -> None:
        if size in _WORD_SIZES:
            transpose_tiles(start, stop, _words(x, size), _words(y, size), *geometry)
        else:
            move_cells(start, stop, _words(x, 1), _words(y, 1), *geometry, size, parts)

    cpu.parallel(task, transposition.tiles * parts, x.size)


def _words(array: Array, size: int) -> Array:
    return array.reshape(-1).view(f"u{size}")


ALGORITHMS = {
    "cast": (Algorithm("elementwise", _cast, deterministic=True, writes_in_order=always),),
    "relayout": (Algorithm("transpose", _relayout, deterministic=True),),
}
