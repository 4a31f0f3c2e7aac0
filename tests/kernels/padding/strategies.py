import math

from hypothesis import strategies as st

from tests.kernels.padding.cases import MODES, padded_shape

_MAX_ELEMENTS = 30_000


@st.composite
def paddings(draw, dtypes):
    """(unpadded shape, pad_width, mode, dtype), with some axes left unpadded."""
    mode = draw(st.sampled_from(MODES))
    shape, pad_width = [], []
    for _ in range(draw(st.integers(1, 7))):
        room = _MAX_ELEMENTS // math.prod(padded_shape(shape, pad_width))
        longest = max(1, min(70, room // 3))
        length = draw(st.integers(1, min(longest, 4)) | st.integers(1, longest))
        widest = {"reflect": length - 1, "symmetric": length, "wrap": length}.get(mode, longest - 1)
        width = st.integers(0, widest)
        shape.insert(0, length)
        pad_width.insert(0, draw(st.tuples(width, width) | st.just((0, 0))))
    return tuple(shape), pad_width, mode, draw(st.sampled_from(dtypes))
