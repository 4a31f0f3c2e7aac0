"""Label maps, 16-bit images and PyTorch's names, through a client and a server on every device."""

import numpy as np
import pytest

import opwire
from opwire_kernels.operators import sample
from opwire_kernels.tensors import ALL_DTYPES, FLOAT32, INT16, UINT16
from opwire_kernels.tolerance import EXACT, FLOAT_SUM, OFF_BY_ONE
from tests.support.backends import cuda_device, sass_device
from tests.support.servers import running


@pytest.fixture(
    scope="module",
    params=["cpu", "emulated", "sass", pytest.param("cuda", marks=pytest.mark.gpu)],
)
def served(request):
    if skip_if_missing := {"sass": sass_device, "cuda": cuda_device}.get(request.param):
        skip_if_missing()
    with running(request.param) as server, opwire.Client(server.address) as client:
        yield client


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_the_nearest_modes_copy_any_dtype(served, mode, dtype):
    x = sample((2, 3, 6, 5), dtype)
    rows = slice(int(mode == "nearest-exact"), None, 2)
    y = served.resize(x, (3, 15), mode=mode)
    assert EXACT.mismatch(y, x[:, :, rows].repeat(3, axis=3)) is None


@pytest.mark.parametrize("dtype", [INT16, UINT16], ids=str)
@pytest.mark.parametrize("mode", ["linear", "cubic", "lanczos4", "area"])
def test_sixteen_bit_images_agree_with_opencv(served, mode, dtype):
    cv2 = pytest.importorskip("cv2")
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (16, 20, 3), dtype, endpoint=True)
    expected = cv2.resize(x, (13, 11), interpolation=getattr(cv2, f"INTER_{mode.upper()}"))
    for algorithm in ("tiled", "direct"):
        client = served.with_options(algorithm={"resize": algorithm})
        y = client.resize(x[None], (11, 13), mode=mode, layout="NHWC")
        assert OFF_BY_ONE.mismatch(y[0], expected) is None, algorithm


def test_antialiased_area_averages_one_axis_while_the_other_grows(served):
    x = np.array([0, 0, 0, 80], np.float32).reshape(1, 1, 4, 1)
    assert served.resize(x, (1, 2), mode="area").tolist() == [[[[0, 0]]]]
    y = served.resize(x, (1, 2), mode="area", antialias=True)
    assert y.tolist() == [[[[20, 20]]]]
    dx = served.resize_backward(y, (4, 1), mode="area", antialias=True)
    assert dx.ravel().tolist() == [10] * 4


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_torchs_names_mean_what_they_do_there(served, mode):
    torch = pytest.importorskip("torch")
    x, grad = sample((1, 2, 8, 10), FLOAT32), sample((1, 2, 5, 13), FLOAT32)
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    y = torch.nn.functional.interpolate(leaf, (5, 13), mode=mode)
    y.backward(torch.tensor(grad, dtype=torch.float64))
    mismatch = FLOAT_SUM[FLOAT32].mismatch
    assert mismatch(served.resize(x, (5, 13), mode=mode), y.detach().float().numpy()) is None
    dx = served.resize_backward(grad, (8, 10), mode=mode)
    assert mismatch(dx, leaf.grad.float().numpy()) is None
