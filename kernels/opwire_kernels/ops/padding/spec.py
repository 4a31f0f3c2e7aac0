"""Rules and result shapes of padding."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from opwire_kernels import checks
from opwire_kernels.errors import RejectedError
from opwire_kernels.operators import Problem
from opwire_kernels.ops.padding.fill import fill_bits
from opwire_kernels.ops.padding.geometry import Axis, Mode, Rows
from opwire_kernels.tensors import ALL_DTYPES, FLOATS, MAX_RANK, DType, TensorSpec
from opwire_kernels.tolerance import EXACT, FLOAT_SUM, Tolerance

_MODES = {mode.name.lower(): mode for mode in Mode} | {"edge": Mode.REPLICATE}


@dataclass(frozen=True)
class Padding(Problem):
    """What both directions share. Plans are reused, so derived values are kept."""

    axes: tuple[Axis, ...]
    dtype: DType
    mode: Mode

    @functools.cached_property
    def unpadded(self) -> TensorSpec:
        return TensorSpec(tuple(axis.length for axis in self.axes), self.dtype)

    @functools.cached_property
    def padded(self) -> TensorSpec:
        return TensorSpec(tuple(axis.padded_length for axis in self.axes), self.dtype)

    @functools.cached_property
    def is_copy(self) -> bool:
        return not any(axis.has_border for axis in self.axes)

    @functools.cached_property
    def rows(self) -> Rows:
        return Rows.of(self.axes, self.mode)

    @functools.cached_property
    def work(self) -> int:
        moved = self.unpadded.size + self.padded.size
        if self.is_copy:
            return moved
        rows = self.padded.size // (self.rows.along.padded_length * self.rows.pixel)
        return moved + self.rows.finding_work(rows)


@dataclass(frozen=True)
class Pad(Padding):
    fill: int = 0  # The bits of an element.

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (self.padded,)

    @property
    def tolerance(self) -> Tolerance:
        return EXACT


@dataclass(frozen=True)
class PadBackward(Padding):
    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (self.unpadded,)

    @property
    def tolerance(self) -> Tolerance:
        return EXACT if self.crop else FLOAT_SUM[self.dtype]

    @functools.cached_property
    def crop(self) -> Pad | None:
        """The same call as a pad by negative widths, if it has nothing to sum."""
        if self.mode != Mode.CONSTANT and not self.is_copy:
            return None
        return Pad(tuple(axis.inverse for axis in self.axes), self.dtype, Mode.CONSTANT)


def check_pad(
    x: TensorSpec, *, pad_width: Sequence[Sequence[int]], mode: str = "constant", value: float = 0
) -> Pad:
    checks.require_dtype("x", x, ALL_DTYPES)
    axes = _check_widths("x", x, pad_width)
    return Pad(axes, x.dtype, _check_mode(mode, axes), fill_bits(value, x.dtype))


def check_pad_backward(
    grad: TensorSpec, *, pad_width: Sequence[Sequence[int]], mode: str = "constant"
) -> PadBackward:
    checks.require_dtype("grad", grad, FLOATS)
    axes = []
    for number, (padded_length, front, back) in enumerate(_check_widths("grad", grad, pad_width)):
        if front + back >= padded_length > 0:
            raise RejectedError(
                f"pad_width[{number}] is {(front, back)}; the two must add up to less than "
                f"{padded_length}, the length of axis {number} of grad"
            )
        axes.append(Axis(padded_length - front - back, front, back))
    return PadBackward(tuple(axes), grad.dtype, _check_mode(mode, axes))


def _check_widths(
    name: str, tensor: TensorSpec, pad_width: Sequence[Sequence[int]]
) -> tuple[Axis, ...]:
    checks.require_rank_between(name, tensor, 1, MAX_RANK)
    if len(pad_width) != tensor.rank:
        raise RejectedError(
            f"pad_width has length {len(pad_width)}; it must hold one (front, back) pair for each "
            f"axis of {name}, which has shape {tensor.shape}. List the first axis first, with "
            "(0, 0) for an axis that is not padded"
        )
    for number, widths in enumerate(pad_width):
        if not isinstance(widths, Sequence) or len(widths) != 2:
            raise RejectedError(f"pad_width[{number}] is {widths}; it must be a (front, back) pair")
        if min(widths) < 0:
            raise RejectedError(
                f"pad_width[{number}] is {tuple(widths)}; both widths must be 0 or more"
            )
    checks.require_filled(name, tensor.shape, empty_batch=not any(pad_width[0]))
    return tuple(
        Axis(length, *widths) for length, widths in zip(tensor.shape, pad_width, strict=True)
    )


def _check_mode(mode: str, axes: Sequence[Axis]) -> Mode:
    checks.require_choice("mode", mode, tuple(_MODES))
    for number, (length, front, back) in enumerate(axes):
        if mode == "reflect" and max(front, back) >= length > 0:
            limit = "less than"
        elif mode in ("symmetric", "wrap") and max(front, back) > length:
            limit = "at most"
        else:
            continue
        raise RejectedError(
            f"pad_width[{number}] is {(front, back)}; in mode {mode!r} both widths must be "
            f"{limit} {length}, the unpadded length of axis {number}"
        )
    return _MODES[mode]
