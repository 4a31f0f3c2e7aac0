"""Decides when a JPEG may be shrunk while it is decoded, which is quicker but less exact."""

import numpy as np

from opwire_kernels.ops.images.placement import ANTIALIASED_MODES, Span
from opwire_kernels.ops.images.spec import Framing
from opwire_kernels.tensors import Array

# The resize that follows must shrink by at least this much, to blur away the decoder's filter.
_LEAST_RATIO = 2
_LEAST_SIDE = 64  # The shrunk box must be this long, since its edges may be off by half a pixel.
# The limit on roughness, divided by that resize's ratio. Photographs that come out over 1.3 grey
# levels off measure 21 or more.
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
