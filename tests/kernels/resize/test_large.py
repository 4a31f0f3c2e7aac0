"""Tensors beyond 32-bit indices, and the steepest ratios."""

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.tensors import FLOAT32, UINT8

pytestmark = pytest.mark.large


def test_8192_by_8192_to_one_pixel(backend):
    tenths = np.full((1, 1, 8192, 8192), 0.1, FLOAT32)
    for mode in ("nearest", "linear"):
        dx = backend.run("resize_backward", grad=tenths, input_size=1, mode=mode)
        assert dx.item() == pytest.approx(0.1 * 2**26, rel=4e-6)
    for options in ({"mode": "area"}, {"antialias": True}):
        y = backend.run("resize", x=tenths, size=1, **options)
        assert y.item() == pytest.approx(0.1, rel=4e-6)


@pytest.mark.parametrize("algorithm", ["pick", "tiled", "direct"])
def test_the_last_of_2049_samples_is_as_right_as_the_first(backend, algorithm):
    if backend.name == "emulated" and algorithm == "direct":
        pytest.skip("2**31 threads take the emulator too long")
    x = (np.arange(2049) % 251 + 1).astype(UINT8).reshape(-1, 1, 1, 1)
    mode = "nearest" if algorithm == "pick" else "linear"
    y = backend.run("resize", Options(algorithm), x=x, size=1024, mode=mode).reshape(2049, -1)
    assert np.array_equal(y.min(axis=1), x.ravel())
    assert np.array_equal(y.max(axis=1), x.ravel())


@pytest.mark.parametrize("mode", ["nearest-exact", "linear"])
def test_a_row_of_more_than_2_gib(backend, mode):
    length = 5 * 480_000_001  # Over 2**31, with each output on the centre of a pixel.
    x = np.zeros((1, 1, 1, length), UINT8)
    x[0, 0, 0, length // 10 :: length // 5] = [1, 2, 3, 4, 5]
    inputs = [backend.device.from_host(x)]
    (y,) = backend.engine.run(backend.plan("resize", x=x, size=(1, 5), mode=mode), inputs)
    assert backend.device.to_host(y).ravel().tolist() == [1, 2, 3, 4, 5]
