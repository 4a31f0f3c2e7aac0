"""Where an image's pixels land in the batch: its orientation, box, scale, crop and border."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.checks import Pair
from opwire_kernels.ops.images.files import Box
from opwire_kernels.ops.images.spec import Framing
from opwire_kernels.ops.resize.axes import Axis
from opwire_kernels.ops.resize.spec import Resize, check_forward
from opwire_kernels.ops.resize.stages import Stage
from opwire_kernels.tensors import UINT8, Array, TensorSpec, ceil_div

ANTIALIASED_MODES = ("linear", "cubic")
# For each of EXIF's orientations, whether rows and columns run backwards. From 5 on, they are
# swapped first.
_BACKWARDS = {
    1: (False, False),
    2: (False, True),
    3: (True, True),
    4: (True, False),
    5: (False, False),
    6: (False, True),
    7: (True, True),
    8: (True, False),
}


class Span(NamedTuple):
    """What happens along one axis of the upright image."""

    length: int  # The image's length.
    start: int  # Where the box starts and stops.
    stop: int
    resized: int  # The box's length after resizing.
    skipped: int  # How many resized pixels are cropped in front.
    kept: int
    border: int  # The width of the border in front of the kept pixels.

    @property
    def target(self) -> slice:
        return slice(self.border, self.border + self.kept)


class Steps(NamedTuple):
    """Where a window starts in a dense image, and the steps to its next row and column."""

    start: int
    row_step: int
    column_step: int


def upright(pixels: Array, orientation: int) -> Array:
    """A view of an [H, W, C] array."""
    rows, columns = (-1 if backwards else 1 for backwards in _BACKWARDS[orientation])
    return (pixels.swapaxes(0, 1) if orientation > 4 else pixels)[::rows, ::columns]


def upright_steps(stored_size: Pair, orientation: int, window: tuple[slice, slice]) -> Steps:
    """Locates a window of the upright image among the stored pixels."""
    height, width = stored_size
    axes = [(height, width), (width, 1)][:: -1 if orientation > 4 else 1]
    start, steps = 0, []
    for (length, step), backwards, part in zip(axes, _BACKWARDS[orientation], window, strict=True):
        start += step * (length - 1 - part.start if backwards else part.start)
        steps.append(-step if backwards else step)
    return Steps(start, *steps)


@functools.lru_cache(maxsize=256)
def spans(size: Pair, box: Box, framing: Framing) -> tuple[Span, Span]:
    left, top, right, bottom = box
    edges = _edges(size[0], top, bottom), _edges(size[1], left, right)
    height, width = (stop - start for start, stop in edges)
    resized = _resized(height, width, framing)
    rows, columns = (
        Span(
            length,
            *edge,
            resized=new,
            skipped=round(max(new - wanted, 0) / 2),
            kept=min(new, wanted),
            border=max(wanted - new, 0) // 2,
        )
        for length, edge, new, wanted in zip(size, edges, resized, framing.size, strict=True)
    )
    return rows, columns


def _edges(length: int, start: float, stop: float) -> Pair:
    first = min(round(start * length), length - 1)
    return first, max(round(stop * length), first + 1)


def _resized(height: int, width: int, framing: Framing) -> Pair:
    if framing.fit == "stretch":
        return framing.size
    # Each axis asks for a scale, as a fraction. `cover` takes the larger.
    scales = (framing.size[0], height), (framing.size[1], width)
    rows_ask_more = framing.size[0] * width >= framing.size[1] * height
    new, old = scales[0] if rows_ask_more == (framing.fit == "cover") else scales[1]
    half = old if framing.fit == "contain" else 0
    rows, columns = (max((2 * length * new + half) // (2 * old), 1) for length in (height, width))
    return rows, columns


def whole_resize(both: tuple[Span, Span], framing: Framing) -> Resize:
    """The box's resize, with nothing cropped."""
    rows, columns = both
    shape = 1, rows.stop - rows.start, columns.stop - columns.start, framing.channels
    return check_forward(
        TensorSpec(shape, UINT8),
        size=(rows.resized, columns.resized),
        mode=framing.mode,
        layout="NHWC",
        antialias=framing.mode in ANTIALIASED_MODES,
    )


@dataclass(frozen=True)
class PartialResize(Resize):
    """A resize that computes only the kept pixels, and reads only the pixels that they need."""

    rows: Axis
    columns: Axis

    @functools.cached_property
    def whole(self) -> Stage:
        return Stage(1, self.rows, 1, self.columns, self.source.shape[3])


@dataclass(frozen=True)
class Placement:
    source: tuple[slice, slice]  # The part of the upright, decoded pixels to use.
    resize: PartialResize | None  # None if that part has the right size already.
    algorithm: Algorithm
    workspace: tuple[TensorSpec, ...]

    @property
    def memory(self) -> int:
        """The bytes for a dense copy of the source, and for resizing it."""
        tensors = (self.resize.source, self.resize.result, *self.workspace) if self.resize else ()
        return sum(tensor.nbytes for tensor in tensors)


@functools.lru_cache(maxsize=256)
def place(
    both: tuple[Span, Span],
    framing: Framing,
    orientation: int,
    shrink: int,
    algorithms: tuple[Algorithm, ...],
    target: Target,
) -> Placement:
    """Plans the resize of an image that its decoder has made `shrink` times smaller."""
    whole = whole_resize(both, framing)
    (row_source, rows), (column_source, columns) = (
        _partial_axis(axis, span, shrink, backwards)
        for axis, span, backwards in zip(
            (whole.whole.rows, whole.whole.columns), both, _BACKWARDS[orientation], strict=True
        )
    )
    fields: dict[str, Any] = {
        each.name: getattr(whole, each.name) for each in dataclasses.fields(whole)
    }
    fields |= {
        "source": TensorSpec((1, rows.inputs, columns.inputs, framing.channels), UINT8),
        "input_size": (rows.inputs, columns.inputs),
        "output_size": (rows.outputs, columns.outputs),
    }
    resize = PartialResize(**fields, rows=rows, columns=columns)
    algorithm = next(each for each in algorithms if not each.objection(resize, target))
    if whole.input_size == whole.output_size:
        return Placement((row_source, column_source), None, algorithm, ())
    workspace = algorithm.workspace(resize, target)
    return Placement((row_source, column_source), resize, algorithm, workspace)


def _partial_axis(axis: Axis, span: Span, shrink: int, backwards: bool) -> tuple[slice, Axis]:
    """Restates the axis of a whole resize for the decoded pixels, and for the kept results.

    `Axis` explains the offset and the pitches.
    """
    # A shrunk pixel covers `shrink` pixels of the image. The last one may reach past the image's
    # edge, and it comes first if the axis is reversed.
    overhang = -span.length % shrink if backwards else 0
    start, stop = span.start + overhang, span.stop + overhang
    pitch = axis.input_pitch * shrink
    offset = axis.offset + span.skipped * axis.output_pitch + start * axis.input_pitch
    offset -= (pitch - axis.input_pitch) // 2
    # The pixels whose centres are in the box, and which some kept result reads.
    first = max((start + shrink // 2) // shrink, ceil_div(offset + axis.lowest, pitch))
    reach = offset + (span.kept - 1) * axis.output_pitch + axis.highest
    end = min((stop + shrink // 2) // shrink, reach // pitch + 1)
    partial = axis._replace(
        inputs=end - first, outputs=span.kept, input_pitch=pitch, offset=offset - first * pitch
    )
    return slice(first, end), partial
