"""The bands of an axis and their weights, on the CPU. tables.cuh does the same on a GPU."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opwire_kernels.devices.cpu.device import CpuRun
from opwire_kernels.devices.cpu.jit import helper, kernel
from opwire_kernels.ops.resize.axes import Axis, Filter
from opwire_kernels.ops.resize.stages import TABLE_ENTRY_WORK, Window
from opwire_kernels.tensors import Array

_MAX_KEPT_WEIGHTS = 1 << 14  # With the bands, at most 256 KiB for each table that is kept.
_KEPT_TABLES = 64


class Table(NamedTuple):
    firsts: Array
    counts: Array
    weights: Array  # [bands, taps], flat. Past a band's count it holds garbage.


def table_of(cpu: CpuRun, axis: Axis, window: Window, workspace: Sequence[Array]) -> Table:
    weights = window.length * window.taps
    if weights <= _MAX_KEPT_WEIGHTS:
        return _kept_table(axis, window)
    table = Table(*workspace)

    def task(worker: int, start: int, stop: int) -> None:
        _tabulate(start, stop, table, axis, axis.segments, window)

    cpu.parallel(task, window.length, weights * TABLE_ENTRY_WORK)
    return table


@functools.lru_cache(maxsize=_KEPT_TABLES)
def _kept_table(axis: Axis, window: Window) -> Table:
    table = Table(
        np.empty(window.length, np.int64),
        np.empty(window.length, np.int32),
        np.empty(window.length * window.taps, np.float32),
    )
    _tabulate(0, window.length, table, axis, axis.segments, window)
    return table


@kernel
def _tabulate(
    start: int, stop: int, table: Table, axis: Axis, segments: int, window: Window
) -> None:
    for slot in range(start, stop):
        target, segment = divmod(window.start + slot, segments)
        first, end = _band(axis, target)
        first = min(first + segment * window.taps, end)
        count = min(end - first, window.taps)
        table.firsts[slot], table.counts[slot] = first, count
        total = 1.0
        for tap in range(count):
            o, i = (first + tap, target) if axis.transposed else (target, first + tap)
            gap = _small_difference(i, axis.input_pitch, o, axis.output_pitch) - axis.offset
            if axis.transposed or tap == 0:
                total = _output_total(axis, i, gap)
            table.weights[slot * window.taps + tap] = _pixel_weight(axis, i, gap) / total


@helper
def _small_difference(a: int, b: int, c: int, d: int) -> int:
    """a * b - c * d, where that is small though the products may not fit 64 bits."""
    return int(np.int64(np.uint64(a) * np.uint64(b) - np.uint64(c) * np.uint64(d)))


@helper
def _band(axis: Axis, target: int) -> tuple[int, int]:
    """The first source of a target, and the one after its last."""
    pitch, target_pitch, sources = axis.input_pitch, axis.output_pitch, axis.inputs
    lowest, highest = axis.offset + axis.lowest, axis.offset + axis.highest
    if axis.transposed:
        pitch, target_pitch, sources = target_pitch, pitch, axis.outputs
        lowest, highest = -highest, -lowest
    guess = int(float(target) * target_pitch / pitch)
    error = _small_difference(target, target_pitch, guess, pitch)
    first = min(max(guess - (-error - lowest) // pitch, 0), sources)
    return first, min(max(guess + (error + highest) // pitch + 1, first), sources)


@helper
def _pixel_weight(axis: Axis, i: int, gap: int) -> float:
    """The weight of input `i`. A repeated edge pixel also gets the weights of taps beyond it."""
    pitch, low, high = axis.input_pitch, gap, gap
    if axis.filter != Filter.AREA and axis.filter < Filter.ANTIALIASED_LINEAR:
        if i == 0:
            low -= (gap - axis.lowest) // pitch * pitch
        if i == axis.inputs - 1:
            high = axis.highest
    return _taps_total(axis, low, high)


@helper
def _output_total(axis: Axis, i: int, gap: int) -> float:
    """What the weights of an output are divided by, from any one of its taps."""
    if axis.filter >= Filter.ANTIALIASED_LINEAR:
        return _antialiased_total(axis, i, gap)
    if axis.filter == Filter.LANCZOS:
        return _taps_total(axis, axis.lowest + (gap - axis.lowest) % axis.input_pitch, axis.highest)
    return 1.0


@helper
def _antialiased_total(axis: Axis, i: int, gap: int) -> float:
    """The sum of an output's weights, in the same time for a band of any length.

    Between whole distances the curve is a cubic, so its mean over evenly spaced taps is its mean
    at two points, one standard deviation either side of their centre.
    """
    pitch, unit = axis.input_pitch, max(axis.input_pitch, axis.output_pitch)
    total, edge = 0.0, axis.lowest - 1
    while edge < axis.highest:
        first = max(-((gap - edge) // pitch), -i)
        stop = min(-((gap - edge - unit) // pitch), axis.inputs - i)
        if stop > first:
            count = float(stop - first)
            centre = (gap + (first + stop - 1) * pitch / 2) / unit
            spread = pitch / unit * math.sqrt((count * count - 1) / 12)
            both = _curve(axis.filter, centre - spread) + _curve(axis.filter, centre + spread)
            total += count * both / 2
        edge += unit
    return total


@helper
def _taps_total(axis: Axis, gap: int, last_gap: int) -> float:
    total = 0.0
    while gap <= last_gap:
        total += _tap_weight(axis, gap)
        gap += axis.input_pitch
    return total


@helper
def _tap_weight(axis: Axis, gap: int) -> float:
    pitch, width = axis.input_pitch, axis.output_pitch
    if axis.filter == Filter.POINT:
        return 1.0
    if axis.filter == Filter.AREA_PAIR and gap > 0:
        return (width - gap) / width
    if axis.filter == Filter.AREA or axis.filter == Filter.AREA_PAIR:
        return (min(width, gap + pitch) - max(gap, 0)) / width
    unit = max(pitch, width) if axis.filter >= Filter.ANTIALIASED_LINEAR else pitch
    return _curve(axis.filter, gap / unit)


@helper
def _curve(kind: int, distance: float) -> float:
    """An interpolating or antialiasing filter, at a distance within its radius."""
    d = abs(distance)
    if kind == Filter.LINEAR or kind == Filter.ANTIALIASED_LINEAR:
        return 1 - d
    if kind == Filter.LANCZOS:
        angle = math.pi * d
        return 4 * math.sin(angle) * math.sin(angle / 4) / (angle * angle) if d else 1.0
    a = -0.75 if kind == Filter.CUBIC else -0.5
    return ((a + 2) * d - (a + 3)) * d * d + 1 if d <= 1 else a * (d - 1) * (d - 2) * (d - 2)
