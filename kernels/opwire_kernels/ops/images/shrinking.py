"""When a JPEG may be shrunk as it is decoded, which is quicker but not quite the same."""

from opwire_kernels.ops.images.placement import ANTIALIASED_MODES, Span
from opwire_kernels.ops.images.spec import Framing

_LEAST_RATIO = 2  # Of the resize that follows. It blurs away how the decoder's filter differs.
_LEAST_SIDE = 64  # Of the shrunk box, whose edges may be off by half a pixel.


def factor(both: tuple[Span, Span], framing: Framing) -> int:
    if framing.mode not in ANTIALIASED_MODES:
        return 1
    most = min(
        (span.stop - span.start) / max(span.resized * _LEAST_RATIO, _LEAST_SIDE) for span in both
    )
    return next((shrink for shrink in (8, 4, 2) if shrink <= most), 1)
