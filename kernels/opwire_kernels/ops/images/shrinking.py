"""When a JPEG may be shrunk as it is decoded, which is quicker but not quite the same."""

import numpy as np

from opwire_kernels.ops.images.placement import ANTIALIASED_MODES, Span
from opwire_kernels.ops.images.spec import Framing
from opwire_kernels.tensors import Array

_LEAST_RATIO = 2  # Of the resize that follows. It blurs away how the decoder's filter differs.
_LEAST_SIDE = 64  # Of the shrunk box, whose edges may be off by half a pixel.
# For each unit of that ratio. Photographs that are off by over 1.3 grey levels have 21 or more.
_MOST_ROUGHNESS = 18
_SAMPLED_ROWS = 16


def factor(both: tuple[Span, Span], framing: Framing) -> int:
    if framing.mode not in ANTIALIASED_MODES:
        return 1
    most = min(
        (span.stop - span.start) / max(span.resized * _LEAST_RATIO, _LEAST_SIDE) for span in both
    )
    return next((shrink for shrink in (8, 4, 2) if shrink <= most), 1)


def did_harm(shrunk: Array, both: tuple[Span, Span], shrink: int) -> bool:
    """Whether the picture has such fine detail that the decoder's filter would show."""
    if min(shrunk.shape[:2]) < 3:
        return True
    step = max(len(shrunk) // _SAMPLED_ROWS, 1)
    above, rows, below = (
        shrunk[part].astype(np.int16) for part in np.s_[:-2:step, 1:-1:step, 2::step]
    )
    roughness = _bend(above, rows, below) + _bend(rows[:, :-2], rows[:, 1:-1], rows[:, 2:])
    ratio = min((span.stop - span.start) / span.resized for span in both) / shrink
    return roughness > _MOST_ROUGHNESS * ratio


def _bend(before: Array, middle: Array, after: Array) -> float:
    """The mean size of the second differences. `mean` takes several times as long as this sum."""
    return int(np.abs(2 * middle - before - after).sum(dtype=np.uint32)) / middle.size
