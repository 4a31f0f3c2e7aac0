"""One axis of a resize as a band of weights, described by a few integers.

Input `i` lies at the whole-number distance `gap = i * input_pitch - o * output_pitch - offset`
from output `o`. It is a tap of that output if `lowest <= gap <= highest`, and the filter gives its
weight. An output's taps are its band. The gradient uses the same weights transposed, so kernels
speak only of the sources that they read and the targets that they write.
"""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

from opwire_kernels.tensors import ceil_div

# A longer band is cut into segments, whose sums a later stage adds up. That spreads it over
# threads, and keeps float32 sums from drifting.
MAX_TAPS = 128


class Filter(enum.IntEnum):
    """tables.cuh has the same list."""

    POINT = 0
    LINEAR = 1
    CUBIC = 2
    LANCZOS = 3
    AREA = 4
    AREA_PAIR = 5  # The shrinking axis of a plain area resize whose other axis grows.
    ANTIALIASED_LINEAR = 6
    ANTIALIASED_CUBIC = 7


class Axis(NamedTuple):
    """Plain integers, so that numba and CUDA take it as it is."""

    filter: int
    inputs: int
    outputs: int
    input_pitch: int
    output_pitch: int
    offset: int
    lowest: int
    highest: int
    transposed: int = 0

    @property
    def sources(self) -> int:
        return self.outputs if self.transposed else self.inputs

    @property
    def targets(self) -> int:
        return self.inputs if self.transposed else self.outputs

    def span(self, targets: int) -> int:
        """The most sources from the first tap to the last of so many neighbouring targets."""
        source_pitch, target_pitch = self.input_pitch, self.output_pitch
        if self.transposed:
            source_pitch, target_pitch = target_pitch, source_pitch
        reach = (targets - 1) * target_pitch + self.highest - self.lowest
        return min(self.sources, reach // source_pitch + 1)

    @property
    def taps(self) -> int:
        """The most in one band."""
        return self.span(1)

    @property
    def segments(self) -> int:
        return ceil_div(self.taps, MAX_TAPS)

    @property
    def segment_taps(self) -> int:
        return min(self.taps, MAX_TAPS)

    @property
    def sums(self) -> int:
        """What one pass writes: a sum for each segment of each target."""
        return self.targets * self.segments

    def transpose(self) -> Axis:
        return self._replace(transposed=1)


_INTERPOLATIONS = {
    "linear": (Filter.LINEAR, 1),
    "cubic": (Filter.CUBIC, 2),
    "lanczos4": (Filter.LANCZOS, 4),
}
_ANTIALIASED = {"linear": (Filter.ANTIALIASED_LINEAR, 1), "cubic": (Filter.ANTIALIASED_CUBIC, 2)}


def nearest(inputs: int, outputs: int, *, exact: bool = False) -> Axis:
    input_pitch, output_pitch = _pitches(inputs, outputs)
    offset = output_pitch // 2 if exact else 0
    return Axis(
        Filter.POINT.value, inputs, outputs, input_pitch, output_pitch, offset, 1 - input_pitch, 0
    )


def interpolated(inputs: int, outputs: int, mode: str, *, align_corners: bool) -> Axis:
    kind, radius = _INTERPOLATIONS[mode]
    if align_corners and inputs > 1:  # A single input takes all the weight, wherever it lies.
        input_pitch, output_pitch, offset = max(outputs - 1, 1), inputs - 1, 0
    else:
        input_pitch, output_pitch = _pitches(inputs, outputs)
        offset = (output_pitch - input_pitch) // 2
    reach = radius * input_pitch
    return Axis(kind.value, inputs, outputs, input_pitch, output_pitch, offset, 1 - reach, reach)


def antialiased(inputs: int, outputs: int, mode: str) -> Axis:
    kind, radius = _ANTIALIASED[mode]
    input_pitch, output_pitch = _pitches(inputs, outputs)
    offset = (output_pitch - input_pitch) // 2
    reach = radius * max(input_pitch, output_pitch) - 1
    return Axis(kind.value, inputs, outputs, input_pitch, output_pitch, offset, -reach, reach)


def area(inputs: int, outputs: int, *, mixed: bool) -> Axis:
    input_pitch, output_pitch = (pitch // 2 for pitch in _pitches(inputs, outputs))
    if mixed and outputs < inputs:
        kind, highest = Filter.AREA_PAIR, input_pitch
    else:
        kind, highest = Filter.AREA, output_pitch - 1
    return Axis(kind.value, inputs, outputs, input_pitch, output_pitch, 0, 1 - input_pitch, highest)


def segment_total(axis: Axis) -> Axis:
    """Adds up the segments of each target, as the gradient of a nearest enlargement would."""
    return nearest(axis.targets, axis.sums).transpose()


def _pitches(inputs: int, outputs: int) -> tuple[int, int]:
    """The smallest widths of an input and an output pixel that have whole-number halves."""
    common = math.gcd(inputs, outputs)
    return 2 * outputs // common, 2 * inputs // common
