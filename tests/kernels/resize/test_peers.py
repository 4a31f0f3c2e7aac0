"""Against PyTorch and OpenCV, at sizes where their float positions pick the right pixels."""

import numpy as np
import pytest

from opwire_kernels.operators import sample
from opwire_kernels.tensors import ALL_DTYPES, FLOAT32, INT16, UINT8, UINT16
from opwire_kernels.tolerance import OFF_BY_ONE, Tolerance
from tests.kernels.resize.cases import FILTERS, label

SIZES = pytest.mark.parametrize("size", [(53, 67), (11, 13), (13, 71)])
TORCH_MODES = {
    "nearest": "nearest",
    "nearest-exact": "nearest-exact",
    "linear": "bilinear",
    "cubic": "bicubic",
}


@SIZES
@pytest.mark.parametrize(
    "options", [options for options in FILTERS if options["mode"] in TORCH_MODES], ids=label
)
def test_both_directions_agree_with_torch(backend, options, size):
    torch = pytest.importorskip("torch")
    x, grad = sample((2, 3, 32, 40), FLOAT32), sample((2, 3, *size), FLOAT32)
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    theirs = {**options, "mode": TORCH_MODES[options["mode"]]}
    y = torch.nn.functional.interpolate(leaf, size, **theirs)
    y.backward(torch.tensor(grad, dtype=torch.float64))
    backend.check("resize", x=x, size=size, **theirs, expected=y.detach().float().numpy())
    dx = leaf.grad.float().numpy()
    backend.check("resize_backward", grad=grad, input_size=(32, 40), **theirs, expected=dx)


@SIZES
@pytest.mark.parametrize("mode", ["linear", "cubic", "lanczos4", "area"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(FLOAT32, Tolerance(2e-5)), *((d, OFF_BY_ONE) for d in (UINT8, UINT16, INT16))],
)
def test_resize_agrees_with_opencv(backend, mode, size, dtype, tolerance):
    cv2 = pytest.importorskip("cv2")
    x = sample((1, 32, 40, 3), dtype)
    y = cv2.resize(x[0], size[::-1], interpolation=getattr(cv2, f"INTER_{mode.upper()}"))
    arguments = {"x": x, "size": size, "mode": mode, "layout": "NHWC"}
    backend.check("resize", **arguments, expected=y[np.newaxis], tolerance=tolerance)


@SIZES
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_every_dtype_takes_the_pixels_that_torch_takes(backend, mode, size):
    torch = pytest.importorskip("torch")
    numbers = torch.arange(32.0 * 40).reshape(1, 1, 32, 40)
    taken = torch.nn.functional.interpolate(numbers, size, mode=mode)[0, 0].long().numpy()
    for dtype in ALL_DTYPES:
        x = sample((2, 3, 32, 40), dtype)
        backend.check("resize", x=x, size=size, mode=mode, expected=x.reshape(2, 3, -1)[..., taken])


@pytest.mark.parametrize("size", [(53, 67), (11, 13), (5, 71), (75, 3)])
def test_antialiased_area_is_torchs_mean_over_finer_pixels(backend, size):
    """Each input is cut into so many pixels that every output covers a whole number of them."""
    torch = pytest.importorskip("torch")
    x, grad = sample((1, 2, 12, 20), FLOAT32), sample((1, 2, *size), FLOAT32)
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    fine = leaf.repeat_interleave(size[0], 2).repeat_interleave(size[1], 3)
    y = torch.nn.functional.avg_pool2d(fine, (12, 20))
    y.backward(torch.tensor(grad, dtype=torch.float64))
    options = {"mode": "area", "antialias": True}
    backend.check("resize", x=x, size=size, **options, expected=y.detach().float().numpy())
    dx = leaf.grad.float().numpy()
    backend.check("resize_backward", grad=grad, input_size=(12, 20), **options, expected=dx)
