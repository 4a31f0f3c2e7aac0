"""The GPU counts in 32 bits only where they suffice. These tensors are too large to run here."""

import pytest

from opwire_kernels.ops.deform_conv import columns
from opwire_kernels.ops.deform_conv.cuda.taps import layout_of_taps
from opwire_kernels.ops.deform_conv.spec import DeformConv
from opwire_kernels.tensors import FLOAT32, INT32, INT64
from opwire_kernels.window import check_window


@pytest.mark.parametrize(
    ("image", "padding", "first", "length", "index"),
    [
        pytest.param((5700, 5700), 1, 5699**2, 1000, INT32, id="an image of under 2^31 elements"),
        pytest.param((5793, 5793), 1, 0, 1000, INT64, id="an image of more"),
        pytest.param((4095, 8192), 1, 0, 1000, INT64, id="only the corners below the image"),
        pytest.param(
            (5700, 5700), 1, 5700**2 - 1, 2, INT64, id="a chunk that reaches a second image"
        ),
        pytest.param((2000, 2000), 1, 0, 3_700_000, INT32, id="columns of under 2^31 elements"),
        pytest.param((2000, 2000), 1, 0, 3_800_000, INT64, id="columns of more"),
        pytest.param((3, 3), 24_000, 0, 1000, INT64, id="more than 2^31 output pixels"),
    ],
)
def test_indices_are_as_wide_as_a_chunk_needs(image, padding, first, length, index):
    window = check_window(image, (3, 3), 1, padding, 1)
    problem = DeformConv(FLOAT32, 100, 64, 64, 1, 1, window, flip=False)
    layout = layout_of_taps(problem, columns.chunk(problem, first, length, length), 4)
    assert layout.index_type == index
