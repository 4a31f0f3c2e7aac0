import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwire_kernels.errors import RejectedError
from opwire_kernels.layouts import LAYOUTS
from opwire_kernels.operators import sample
from opwire_kernels.tensors import ALL_DTYPES, FLOAT16, FLOAT32, FLOAT64, UINT8, spec
from tests.kernels.convert.cases import relayout
from tests.support.backends import problem_of

POSITIONS = {
    "NCHW": lambda n, c, h, w: (n, c, h, w),
    "NHWC": lambda n, c, h, w: (n, h, w, c),
    "NCHW4": lambda n, c, h, w: (n, c // 4, h, w, c % 4),
    "NCHW44": lambda n, c, h, w: (n, c // 4, h, w, c % 4),
    "NCHW88": lambda n, c, h, w: (n, c // 8, h, w, c % 8),
    "NHWCD4": lambda n, c, h, w: (n, h, c // 4, w, c % 4),
}


def stored(image, layout):
    """Places each element by the layout's definition."""
    position = POSITIONS[layout](*np.indices(image.shape))
    array = np.empty([index.max() + 1 for index in position], image.dtype)
    array[position] = image
    return array


def assert_converts(backend, image, source, target):
    call = {"x": stored(image, source), "source": source, "target": target}
    backend.check("relayout", expected=stored(image, target), **call)


@pytest.mark.parametrize("target", POSITIONS)
@pytest.mark.parametrize("source", POSITIONS)
def test_every_pair_of_layouts(backend, source, target):
    for shape in itertools.product((1, 2), (8, 24), (1, 3), (1, 16)):
        assert_converts(backend, sample(shape, FLOAT16), source, target)


@settings(max_examples=150)
@given(
    source=st.sampled_from(list(POSITIONS)),
    target=st.sampled_from(list(POSITIONS)),
    batch=st.integers(1, 2),
    packs=st.integers(1, 20),
    height=st.integers(1, 17),
    width=st.integers(1, 17) | st.sampled_from([16, 32]),
    dtype=st.sampled_from(ALL_DTYPES),
)
def test_any_shape_and_dtype(backend, source, target, batch, packs, height, width, dtype):
    channels = packs * max(LAYOUTS[source].pack, LAYOUTS[target].pack)
    assert_converts(backend, sample((batch, channels, height, width), dtype), source, target)


@pytest.mark.parametrize(
    ("source", "target", "dimensions"),
    [
        ("NCHW", "NHWC", (65537, 2, 1, 3)),
        ("NCHW", "NHWC", (1, 65537, 1, 3)),
        ("NCHW", "NHWC", (1, 100, 3, 1024)),
        ("NHWC", "NCHW", (1, 130, 1, 1024)),
        ("NHWCD4", "NCHW4", (1, 8, 3, 9001)),
    ],
)
def test_long_axes(backend, source, target, dimensions):
    backend.check("relayout", **relayout(source, target, dimensions, UINT8))


@pytest.mark.parametrize("dtype", [UINT8, FLOAT16, FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("pixels", [1040, 1031])
def test_every_kind_of_tile(backend, dtype, pixels):
    """The channels lie on both sides of each width at which CUDA's tiles change their form."""
    for channels in (2, 3, 4, 8, 9, 32, 33, 63, 64, 65, 127, 128, 129, 144):
        image = sample((1, channels, 1, pixels), dtype)
        assert_converts(backend, image, "NCHW", "NHWC")
        assert_converts(backend, image, "NHWC", "NCHW")


def test_nan_payloads_are_copied(backend):
    every_value = np.arange(1 << 16, dtype=np.uint16).view(FLOAT16)
    assert_converts(backend, every_value.reshape(1, 16, 64, 64), "NCHW", "NHWC")


def test_empty_batch(backend):
    y = backend.run("relayout", x=np.ones((0, 8, 2, 3), FLOAT32), source="NCHW", target="NHWCD4")
    assert (y.shape, y.dtype) == ((0, 2, 2, 3, 4), FLOAT32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": "NCHW88"}, "in layout NCHW its channel count is 4; target NCHW88 needs a mul"),
        ({"source": "NHWC", "target": "NCHW4"}, "count is 3; target NCHW4 needs a multiple of 4"),
        ({"source": "nchw"}, "source is 'nchw'; it must be 'NCHW', 'NHWC'"),
        ({"target": "CHW"}, "target is 'CHW'; it must be 'NCHW', 'NHWC'"),
        ({"source": "NCHW4"}, "x has shape (1, 4, 2, 3); it must have 5 axes, [N, C/4, H, W, 4]"),
        ({"x": spec((1, 1, 2, 3, 4), "int8"), "source": "NCHW88"}, "it must be [N, C/8, H, W, 8]"),
        ({"x": spec((4, 2, 3), "int8")}, "add the batch axis: x[None]"),
        ({"x": spec((1, 0, 2, 3), "int8")}, "axis 1 must have length 1 or more"),
        ({"x": spec((1, 4, 2, 3), "uint32")}, "x has dtype uint32; it must be float32"),
    ],
)
def test_rules(change, message):
    call = {"x": spec((1, 4, 2, 3), "int8"), "source": "NCHW", "target": "NHWC"}
    with pytest.raises(RejectedError, match=re.escape(message)):
        problem_of("relayout", **{**call, **change})


@pytest.mark.large
def test_elements_beyond_32_bit_indices(backend):
    x = np.zeros((1, 2064, 1024, 1024), UINT8)
    x[0, -1] = sample((1024, 1024), UINT8)
    y = backend.run("relayout", x=x, source="NCHW", target="NHWC")
    np.testing.assert_array_equal(y[0, :, :, -1], x[0, -1])
    assert not y[..., :-1].any()
