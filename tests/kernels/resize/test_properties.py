"""Random calls against the reference, and gradients against the forward operator."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwire_kernels.layouts import LAYOUTS
from opwire_kernels.operators import sample
from opwire_kernels.ops.resize.spec import DTYPES, GRADIENT_DTYPES
from opwire_kernels.tensors import FLOAT32, FLOATS
from tests.kernels.resize.cases import FILTERS, call, label

LENGTHS = st.one_of(st.integers(1, 4), st.integers(1, 40), st.integers(100, 400))
SIZES = st.tuples(LENGTHS, LENGTHS).filter(lambda size: size[0] * size[1] < 2500)


@st.composite
def calls(draw):
    operator = draw(st.sampled_from(["resize", "resize_backward"]))
    dtype = draw(st.sampled_from(DTYPES if operator == "resize" else GRADIENT_DTYPES))
    layout = draw(st.sampled_from(list(LAYOUTS.values())))
    channels = layout.pack * draw(st.integers(1, 9 if layout.pack == 1 else 2))
    source = sample(layout.shape(draw(st.integers(1, 2)), channels, *draw(SIZES)), dtype)
    if dtype in FLOATS:  # A lone sum that cancels has no scale to measure its error by.
        source = abs(source)
    options = draw(st.sampled_from(FILTERS))
    return operator, call(operator, source, draw(SIZES), layout=layout.name, **options)


@settings(max_examples=120)
@given(calls())
def test_any_call_agrees_with_the_reference(backend, drawn):
    operator, arguments = drawn
    backend.check(operator, **arguments)


@pytest.mark.parametrize("options", FILTERS, ids=label)
@pytest.mark.parametrize("size", [(9, 11), (2, 3), (3, 13), (1, 1)])
def test_the_gradient_matches_finite_differences(backend, options, size):
    x, grad = sample((1, 1, 5, 7), FLOAT32), sample((1, 1, *size), FLOAT32)
    steps = np.eye(x.size, dtype=FLOAT32).reshape(-1, *x.shape[1:])
    above, below = (backend.run("resize", x=x + s, size=size, **options) for s in (steps, -steps))
    slopes = ((above - below) / 2 * grad).sum(axis=(1, 2, 3)).reshape(x.shape)
    dx = backend.run("resize_backward", grad=grad, input_size=(5, 7), **options)
    np.testing.assert_allclose(dx, slopes, atol=2e-5)
