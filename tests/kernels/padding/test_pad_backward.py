import numpy as np
import pytest
from hypothesis import given, settings

from opwire_kernels.operators import sample
from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS
from opwire_kernels.tolerance import EXACT, Tolerance
from tests.kernels.padding.cases import MODES, backward, padded_shape
from tests.kernels.padding.strategies import paddings
from tests.support.backends import reference


@settings(max_examples=70)
@given(padding=paddings(FLOATS))
def test_agrees_with_the_reference(backend, padding):
    shape, pad_width, mode, dtype = padding
    # Sums of small integers are exact in any order.
    grad = (sample(padded_shape(shape, pad_width), dtype) * 4).round().astype(dtype)
    call = {"grad": grad, "pad_width": pad_width, "mode": mode}
    backend.check("pad_backward", tolerance=Tolerance(absolute=1e-30), **call)


@pytest.mark.parametrize("mode", ["edge", "symmetric", "wrap"])
@pytest.mark.parametrize("shape", [(1,), (2,), (3, 37), (2, 1, 40, 3)], ids=str)
def test_terms_go_back_to_where_numpy_took_them_from(backend, shape, mode):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    for pad_width in ([(n, n) for n in shape], [(n // 3, n // 2) for n in shape]):
        call = backward(shape, pad_width, FLOAT64, mode)
        sums = np.bincount(np.pad(numbers, pad_width, mode).ravel(), call["grad"].ravel())
        backend.check("pad_backward", expected=sums.reshape(shape), **call)


@pytest.mark.parametrize("mode", MODES)
def test_agrees_with_finite_differences(backend, mode):
    x = sample((2, 3, 4), FLOAT64)
    call = backward(x.shape, [(1, 0), (2, 2), (1, 3)], FLOAT64, mode)

    def loss(x):
        return np.vdot(
            backend.run("pad", x=x, pad_width=call["pad_width"], mode=mode), call["grad"]
        )

    steps = np.eye(x.size).reshape(-1, *x.shape) / 2
    slopes = np.reshape([loss(x + step) - loss(x - step) for step in steps], x.shape)
    backend.check("pad_backward", expected=slopes, tolerance=Tolerance(1e-12), **call)


@pytest.mark.parametrize("mode", ["constant", "replicate", "reflect", "wrap"])
def test_both_directions_agree_with_torch(backend, mode):
    torch = pytest.importorskip("torch")
    x, pad_width = sample((2, 3, 9, 21), FLOAT32), [(0, 0), (0, 0), (3, 1), (2, 5)]
    call = backward(x.shape, pad_width, FLOAT32, mode)
    leaf = torch.tensor(x, requires_grad=True)
    y = torch.nn.functional.pad(leaf, (2, 5, 3, 1), "circular" if mode == "wrap" else mode)
    y.backward(torch.tensor(call["grad"]))
    backend.check("pad", expected=y.detach().numpy(), x=x, pad_width=pad_width, mode=mode)
    backend.check("pad_backward", expected=leaf.grad.numpy(), **call)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
@pytest.mark.parametrize("widths", [(0, 4095), (4095, 0), (1000, 3095)])
def test_sixteen_bit_sums_do_not_stall(backend, dtype, widths):
    call = {"grad": np.ones(4096, dtype), "pad_width": [widths], "mode": "replicate"}
    backend.check("pad_backward", expected=np.array([4096], dtype), tolerance=EXACT, **call)


def test_short_sixteen_bit_sums_are_narrowed_once(backend):
    call = {"grad": np.float16([2048, 1, 1]), "pad_width": [(0, 2)], "mode": "replicate"}
    backend.check("pad_backward", expected=np.float16([2050]), tolerance=EXACT, **call)


@pytest.mark.parametrize("shape", [(4_000_000,), (2000, 2000)])
def test_millions_of_terms_keep_their_precision(backend, shape):
    pad_width = [(0, length - 1) for length in shape]
    call = {"grad": np.full(shape, 0.1, FLOAT32), "pad_width": pad_width, "mode": "replicate"}
    expected = np.full([1] * len(shape), 400_000, FLOAT32)  # One running sum is off by 4%.
    backend.check("pad_backward", expected=expected, tolerance=Tolerance(3e-6), **call)


@pytest.mark.parametrize("width", [31, 32, 33, 255, 256, 257, 1024])
def test_borders_around_the_size_of_a_group(backend, width):
    call = backward(
        (2, 2, 1, 3), [(0, 0), (width, width + 1), (2, 1), (0, 0)], FLOAT32, "replicate"
    )
    backend.check("pad_backward", **call)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "pad_width"),
    [
        ((100_003,), [(70_001, 50_001)]),
        ((2, 5, 10_007), [(0, 0), (4, 3), (0, 0)]),
        ((7, 301, 101), [(0, 0), (2, 1), (1, 2)]),
    ],
)
def test_threads_may_part_anywhere_in_a_row(cpu, shape, pad_width, mode):
    cpu.check("pad_backward", **backward(shape, pad_width, FLOAT32, mode))


@pytest.mark.parametrize("mode", ["constant", "replicate"])
@pytest.mark.parametrize("width", [1, 2, 3, 7, 12])
def test_tiles_of_very_many_rows(backend, mode, width):
    pad_width = [(0, 0), (2, 1), (0, 1)]
    backend.check("pad_backward", **backward((3, 1501, width), pad_width, FLOAT16, mode))


@pytest.mark.parametrize("front", range(10))
def test_every_alignment_of_the_body(backend, front):
    backend.check("pad_backward", **backward((9, 37), [(0, 0), (front, 2)], FLOAT16, "reflect"))


def test_reflection_on_seven_axes(backend):
    call = {"grad": np.ones((5,) * 7, FLOAT32), "pad_width": [(1, 1)] * 7, "mode": "reflect"}
    x_grad = backend.run("pad_backward", **call)
    assert (x_grad[(1,) * 7], x_grad[(0,) * 7], x_grad.sum()) == (3**7, 1, 5**7)


@pytest.mark.parametrize("mode", MODES)
def test_non_finite_terms_reach_only_their_own_sum(backend, mode):
    call = backward((4, 40), [(1, 1), (2, 2)], FLOAT32, mode)
    call["grad"][0, 0], call["grad"][2, 20], call["grad"][3, -1] = np.nan, np.inf, -np.inf
    assert np.isfinite(reference("pad_backward", **call)).sum() >= 157
    backend.check("pad_backward", **call)


@pytest.mark.parametrize("batch", [(65537,), (1, 65537)])
def test_more_rows_than_a_grid_axis_holds(backend, batch):
    pad_width = [(0, 0)] * len(batch) + [(1, 1)]
    call = {"grad": np.ones((*batch, 4), FLOAT32), "pad_width": pad_width, "mode": "reflect"}
    backend.check("pad_backward", expected=np.full((*batch, 2), 2, FLOAT32), **call)


@pytest.mark.parametrize("mode", MODES)
def test_empty_batch(backend, mode):
    call = {"grad": np.ones((0, 6), FLOAT16), "pad_width": [(0, 0), (1, 2)], "mode": mode}
    x_grad = backend.run("pad_backward", **call)
    assert (x_grad.shape, x_grad.dtype) == ((0, 3), FLOAT16)
