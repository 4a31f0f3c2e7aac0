"""The axes of a padding, in the form that the CPU kernels take."""

import functools
from typing import TypeAlias

import numpy as np

from opwire_kernels.devices.cpu.jit import helper
from opwire_kernels.ops.padding.geometry import Rows
from opwire_kernels.tensors import Array

# The fields of an `Axis`, then those of its `Repeats`. numba is slow to type a named tuple.
PlainAxis: TypeAlias = tuple[int, ...]


@functools.lru_cache(maxsize=256)
def plain_rows(rows: Rows) -> tuple[Array, PlainAxis, int]:
    """`outer` as a table, `along`, and `pixel`."""
    along, *outer = ((*axis, *axis.repeats(rows.mode)) for axis in (rows.along, *rows.outer))
    return np.array(outer, np.int64).reshape(-1, len(along)), along, rows.pixel


@helper
def axis_of(table: Array, row: int) -> PlainAxis:
    return table[row, 0], table[row, 1], table[row, 2], table[row, 3], table[row, 4], table[row, 5]
