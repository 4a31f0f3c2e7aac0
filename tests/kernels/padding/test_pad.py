import numpy as np
import pytest
from hypothesis import given, settings

from opwire_kernels.operators import sample
from opwire_kernels.tensors import ALL_DTYPES, BFLOAT16, FLOAT32, FLOATS, UINT8, bits_dtype
from tests.kernels.padding.cases import MODES
from tests.kernels.padding.strategies import paddings
from tests.support.backends import reference


def letters(text):
    return np.frombuffer(text.encode(), np.uint8)


@pytest.mark.parametrize(
    ("mode", "text"),
    [
        ("constant", "..abcd.."),
        ("replicate", "aaabcddd"),
        ("edge", "aaabcddd"),
        ("reflect", "cbabcdcb"),
        ("symmetric", "baabcddc"),
        ("wrap", "cdabcdab"),
    ],
)
def test_each_mode(backend, mode, text):
    call = {"x": letters("abcd"), "pad_width": [(2, 2)], "mode": mode, "value": ord(".")}
    backend.check("pad", expected=letters(text), **call)


@settings(max_examples=70)
@given(padding=paddings(ALL_DTYPES))
def test_agrees_with_numpy(backend, padding):
    shape, pad_width, mode, dtype = padding
    x = sample(shape, dtype)
    expected = np.pad(x, pad_width, "edge" if mode == "replicate" else mode)
    np.testing.assert_array_equal(reference("pad", x=x, pad_width=pad_width, mode=mode), expected)
    backend.check("pad", expected=expected, x=x, pad_width=pad_width, mode=mode)


@pytest.mark.parametrize("mode", ["symmetric", "wrap"])
@pytest.mark.parametrize("shape", [(1,), (1, 1, 1), (3, 37), (2, 1, 40, 3)], ids=str)
def test_borders_as_wide_as_their_axis(backend, shape, mode):
    x = sample(shape, BFLOAT16)
    for padded in range(1, x.ndim + 1):
        pad_width = [(n, n) for n in shape[:padded]] + [(0, 0)] * (x.ndim - padded)
        expected = np.pad(x, pad_width, mode)
        backend.check("pad", expected=expected, x=x, pad_width=pad_width, mode=mode)


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("int64", 2**53 + 1, 2**53 + 1),
        ("int64", -(2**53) - 9, -(2**53) - 9),
        ("int64", -(2**63), -(2**63)),
        ("int32", 2**24 + 1, 2**24 + 1),
        ("int8", -3.0, -3),
        ("uint8", 255, 255),
        ("float64", 0.1, 0.1),
        ("float64", 5e-324, 5e-324),
        ("float32", -0.0, -0.0),
        ("float32", np.nan, np.nan),
        ("float32", -np.inf, -np.inf),
        ("float32", 1.7976931348623157e308, np.inf),
        ("float16", 65519, 65504),
        ("float16", -65520, -np.inf),
        ("float16", -(2.0**-25), -0.0),
        ("float16", 1.5 * 2.0**-25, 2.0**-24),
        (BFLOAT16, 1 + 2.0**-8, 1),
        # Rounded twice, these three would first become ties, and then fall to the even side.
        ("float32", 2**60 + 2**36 + 1, 2**60 + 2**37),
        ("float16", 1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-10),
        (BFLOAT16, 1 + 2.0**-8 + 2.0**-40, 1 + 2.0**-7),
    ],
    ids=str,
)
def test_value_is_converted_straight_to_the_dtype(backend, dtype, value, expected):
    call = {"x": np.ones(1, dtype), "pad_width": [(40, 0)], "value": value}
    backend.check("pad", expected=np.array([expected] * 40 + [1], dtype), **call)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_payloads_are_copied(backend, dtype):
    bits = np.array([np.inf, -np.inf], dtype).view(bits_dtype(dtype)) + 1  # Signalling NaNs.
    call = {"x": bits.view(dtype), "pad_width": [(1, 1)], "mode": "reflect"}
    backend.check("pad", expected=bits[[1, 0, 1, 0]].view(dtype), **call)


@pytest.mark.parametrize("front", range(17))
def test_every_alignment_of_the_body(backend, front):
    backend.check("pad", x=sample((5, 67), UINT8), pad_width=[(0, 0), (front, 1)], mode="reflect")


@pytest.mark.parametrize("dtype", [UINT8, BFLOAT16], ids=str)
@pytest.mark.parametrize("width", [1, 2, 4, 6, 16])
def test_tiles_of_very_many_rows(backend, dtype, width):
    call = {"x": sample((3, 1501, width), dtype), "pad_width": [(0, 0), (1, 0), (0, 1)]}
    backend.check("pad", mode="replicate", **call)
    backend.check("pad", value=5, **call)


def test_one_row_of_many_tiles(backend):
    """So wide that a row's number in its tile, times the width, can pass 2^31."""
    backend.check("pad", x=sample((9_000_001,), UINT8), pad_width=[(2, 1)], mode="reflect")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "pad_width"),
    [
        ((200_003,), [(150_001, 70_001)]),
        ((2, 5, 30_011), [(0, 0), (4, 3), (0, 0)]),
        ((7, 301, 101), [(0, 0), (2, 1), (1, 2)]),
        ((3, 700_001), [(0, 0), (0, 0)]),
    ],
)
def test_threads_may_part_anywhere_in_a_row(cpu, shape, pad_width, mode):
    cpu.check("pad", x=sample(shape, UINT8), pad_width=pad_width, mode=mode, value=9)


@pytest.mark.parametrize("batch", [(65537,), (1, 65537)])
def test_more_rows_than_a_grid_axis_holds(backend, batch):
    x = np.tile(np.float32([1, 2]), (*batch, 1))
    expected = np.tile(np.float32([2, 1, 2, 1]), (*batch, 1))
    pad_width = [(0, 0)] * len(batch) + [(1, 1)]
    backend.check("pad", expected=expected, x=x, pad_width=pad_width, mode="reflect")


@pytest.mark.parametrize("mode", MODES)
def test_empty_batch(backend, mode):
    y = backend.run("pad", x=np.ones((0, 3), FLOAT32), pad_width=[(0, 0), (1, 2)], mode=mode)
    assert (y.shape, y.dtype) == ((0, 6), FLOAT32)


@pytest.mark.large
def test_result_beyond_32_bit_indices(backend):
    x = sample((2049, 64), UINT8)
    y = backend.run("pad", x=x, pad_width=[(0, 0), (2**20, 0)], value=7)
    np.testing.assert_array_equal(y[:, -64:], x)
    assert y[:, :-64].min() == y[:, :-64].max() == 7
