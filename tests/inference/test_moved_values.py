"""Padding modes and dtypes against NumPy, through our own port and the Open Inference port."""

import numpy as np
import pytest

import opwire
from opwire_kernels.operators import sample
from opwire_kernels.tensors import ALL_DTYPES, BOOL, FLOAT32, INT64, UINT16

SHAPE = (2, 4, 3, 5)
WIDTHS = [[0, 0], [1, 0], [3, 2], [2, 5]]


@pytest.fixture(params=["opwire", "inference"])
def call(request, raw, inference_server):
    if request.param == "inference":
        yield lambda operator, **arguments: raw.infer(operator, **arguments).popitem()[1]
        return
    with opwire.Client(inference_server.address) as client:
        yield lambda operator, **arguments: getattr(client, operator)(**arguments)


def assert_same(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("mode", ["edge", "symmetric", "wrap"])
def test_numpys_padding_modes(call, mode):
    for dtype in (BOOL, UINT16, FLOAT32):
        x = sample(SHAPE, dtype)
        assert_same(call("pad", x=x, pad_width=WIDTHS, mode=mode), np.pad(x, WIDTHS, mode))
    sources = np.pad(np.arange(x.size).reshape(SHAPE), WIDTHS, mode)
    grad = np.arange(sources.size, dtype=float).reshape(sources.shape)
    sums = np.bincount(sources.ravel(), grad.ravel()).reshape(SHAPE)
    assert_same(call("pad_backward", grad=grad, pad_width=WIDTHS, mode=mode), sums)


@pytest.mark.parametrize("dtype", [BOOL, UINT16], ids=str)
def test_masks_and_16_bit_images(call, dtype):
    x, index = sample(SHAPE, dtype), np.arange(30).reshape(2, 3, 5) % 4
    assert_same(call("pad", x=x, pad_width=WIDTHS, value=1), np.pad(x, WIDTHS, constant_values=1))
    assert_same(call("relayout", x=x, source="NCHW", target="NHWC"), x.transpose(0, 2, 3, 1))
    picked = np.take_along_axis(x, index[:, None], 1)
    assert_same(call("indexing_one_hot", x=x, index=index, axis=1), picked)
    changed = x.copy()
    np.put_along_axis(changed, index[:, None], ~picked, 1)
    assert_same(call("indexing_set_one_hot", x=x, index=index, values=~picked, axis=1), changed)


@pytest.mark.parametrize("source", ALL_DTYPES, ids=str)
def test_casts_between_all_dtypes(call, source):
    x = np.array([0, 1, 2, 127]).astype(source)
    for target in ALL_DTYPES:
        assert_same(call("cast", x=x, dtype=target.name), x.astype(target))


def test_a_cast_keeps_integers_that_float32_lacks(call):
    numbers = np.array([2**53 - 1, -(2**24) - 1], INT64)
    floats = call("cast", x=numbers, dtype="float64")
    assert_same(floats, numbers.astype(float))
    assert_same(call("cast", x=floats, dtype="int64"), numbers)
