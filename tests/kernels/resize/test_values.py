"""Results whose right values are known without the reference."""

import itertools

import numpy as np
import pytest

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.cuda.gpu import GpuRun
from opwire_kernels.engine import Engine
from opwire_kernels.operators import sample
from opwire_kernels.ops.resize.cuda import tables
from opwire_kernels.tensors import BFLOAT16, FLOAT16, FLOAT32, INT8, INT16, INT64, UINT8, UINT16
from opwire_kernels.tolerance import EXACT, Tolerance
from tests.kernels.resize.cases import FILTERS, call, label
from tests.support.backends import reference


def image(rows, dtype=FLOAT32):
    return np.array(rows, dtype, ndmin=4)


def results(backend, operator, **arguments):
    return [result for _, (result,) in backend.run_each(operator, **arguments)]


def test_nearest_picks_by_whole_numbers(backend):
    for inputs, outputs, mode, position, picked in [
        (14, 2, "nearest", 1, 7),
        (26, 22, "nearest", 11, 13),
        (14, 18, "nearest", 9, 7),
        (2, 7, "nearest-exact", 3, 1),
    ]:
        y = backend.run("resize", x=image(range(inputs)), size=(1, outputs), mode=mode)
        assert y[0, 0, 0, position] == picked


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "half"), [("nearest", 0), ("nearest-exact", 1)])
def test_nearest_at_every_pair_of_sizes_up_to_64(backend, mode, half):
    for lower, upper in itertools.combinations_with_replacement(range(1, 65), 2):
        x = np.arange(lower * upper, dtype=FLOAT32).reshape(1, 1, lower, upper)
        rows = (2 * np.arange(upper) + half) * lower // (2 * upper)
        columns = (2 * np.arange(lower) + half) * upper // (2 * lower)
        y = backend.run("resize", x=x, size=(upper, lower), mode=mode)
        assert np.array_equal(y[0, 0], rows[:, None] * upper + columns), (lower, upper)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, FLOAT32], ids=str)
def test_nearest_copies_every_bit(backend, dtype):
    patterns = np.arange(1 << 16, dtype=np.uint16).repeat(dtype.itemsize // 2)
    x = patterns.view(dtype).reshape(1, 1, 256, 256)
    backend.check("resize", x=x, size=(256, 512), mode="nearest", expected=x.repeat(2, axis=3))


def test_nearest_keeps_labels_that_no_float_holds(backend):
    x = image([[2**63 - 1, 2**53 + 1], [-(2**63), -1]], INT64)
    expected = x.repeat(2, axis=2).repeat(3, axis=3)
    backend.check("resize", x=x, size=(4, 6), mode="nearest", expected=expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, INT16, UINT16], ids=str)
def test_every_sixteen_bit_value_survives_a_sum(backend, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype).reshape(1, 2, 2, -1)
    for y in results(backend, "resize", x=x, size=2, layout="NHWC"):
        np.testing.assert_array_equal(y.astype(FLOAT32), x.astype(FLOAT32))


@pytest.mark.parametrize("dtype", [INT8, UINT8], ids=str)
@pytest.mark.parametrize("channels", [16, 257])
def test_every_byte_survives_a_sum(backend, dtype, channels):
    x = np.arange(256 * channels).astype(dtype).reshape(1, 16, 16, channels)
    backend.check("resize", x=x, size=16, layout="NHWC", expected=x, tolerance=EXACT)


@pytest.mark.parametrize(
    ("dtype", "mode", "before", "after"),
    [
        (UINT8, "cubic", [0, 0, 255, 255], [0, 0, 0, 58, 197, 255, 255, 255]),
        (INT8, "cubic", [-128, -128, 127, 127], [-128, -128, -128, -70, 69, 127, 127, 127]),
        (INT8, "linear", [2, 3, -2, -3, 0, 1, 0, -1], [3, -3, 1, -1]),
        (UINT8, "linear", [0, 2, 255], [0, 1, 2, 65, 192, 255]),
        (UINT16, "cubic", [0, 65535], [0, 14848, 50687, 65535]),
        (INT16, "cubic", [-32768, 32767], [-32768, -17920, 17919, 32767]),
        (INT16, "linear", [2, 3, -2, -3, 32766, 32767, -32767, -32768], [3, -3, 32767, -32768]),
        (UINT16, "linear", [0, 1, 40000, 40001, 65534, 65535], [1, 40001, 65535]),
    ],
)
def test_integers_round_halves_away_and_saturate(backend, dtype, mode, before, after):
    arguments = {"x": image(before, dtype), "size": (1, len(after)), "mode": mode}
    backend.check("resize", **arguments, expected=image(after, dtype), tolerance=EXACT)


def test_overshoot_is_not_clipped_between_the_axes(backend):
    x = image([[0, 255], [255, 0]], UINT8)
    for y in results(backend, "resize", x=x, size=4, mode="cubic"):
        assert y[0, 0, 1].tolist() == [43, 89, 166, 212]


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16, UINT16], ids=str)
@pytest.mark.parametrize("size", [(44, 76), (11, 19), (11, 76)])
def test_linear_by_a_factor_of_two_is_exact(backend, dtype, size):
    backend.check("resize", x=sample((2, 3, 22, 38), dtype), size=size, tolerance=EXACT)


@pytest.mark.parametrize(
    ("size", "expected"), [((1, 2), [[1, 4]]), ((2, 2), [[4 / 3, 13 / 3], [4 / 3, 13 / 3]])]
)
def test_area_has_two_taps_if_either_axis_grows(backend, size, expected):
    x = image([0, 2, 1, 3, 5, 4])
    backend.check("resize", x=x, size=size, mode="area", expected=image(expected))


@pytest.mark.parametrize(("antialias", "mean"), [(False, 0), (True, 20)])
def test_antialiased_area_averages_an_axis_while_the_other_grows(backend, antialias, mean):
    arguments = {"x": image([[0], [0], [0], [80]]), "size": (1, 2), "antialias": antialias}
    backend.check("resize", **arguments, mode="area", expected=image([mean, mean]))


@pytest.mark.parametrize("operator", ["resize", "resize_backward"])
@pytest.mark.parametrize("options", FILTERS, ids=label)
@pytest.mark.parametrize("size", [(31, 43), (7, 11)])
def test_non_finite_inputs_stay_within_their_taps(backend, operator, options, size):
    # No position falls on a pixel here, so every tap has weight and the reference spreads them too.
    source = sample((1, 3, 18, 24), FLOAT32)
    source[0, 1, 8, 9], source[0, 2, 3, 20] = np.nan, np.inf
    arguments = call(operator, source, size, **options)
    expected = reference(operator, **arguments)
    untouched = np.isfinite(expected)
    if options.get("align_corners"):  # But the corners do: their lines have taps of weight 0.
        untouched[..., [0, -1], :] = untouched[..., [0, -1]] = False
    for result in results(backend, operator, **arguments):
        np.testing.assert_allclose(result[untouched], expected[untouched], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("width", [7, 8])
def test_a_gradient_is_zero_where_no_tap_lands(backend, width):
    grad = np.full((1, 1, 3, width), np.nan, FLOAT32)
    arguments = {"input_size": (12, 4 * width), "mode": "linear"}
    reached = reference("resize_backward", grad=np.ones_like(grad), **arguments) > 0
    assert reached.mean() == 0.25
    for dx in results(backend, "resize_backward", grad=grad, **arguments):
        assert not dx[~reached].any()


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_sixteen_bit_gradients_do_not_stall(backend, dtype):
    arguments = {"grad": np.ones((1, 1, 64, 64), dtype), "input_size": 1, "mode": "nearest"}
    backend.check("resize_backward", **arguments, expected=image(4096, dtype), tolerance=EXACT)


@pytest.mark.parametrize("shape", [(700, 900), (1, 150_000), (150_000, 1)])
def test_long_sums_do_not_drift(backend, shape):
    tenths = np.full((1, 1, *shape), 0.1, FLOAT32)
    close = Tolerance(2e-6)
    for options in ({"mode": "area"}, {"mode": "cubic", "antialias": True}):
        backend.check("resize", x=tenths, size=1, **options, expected=image(0.1), tolerance=close)
    total = image(0.1 * tenths.size)
    backend.check("resize_backward", grad=tenths, input_size=1, expected=total, tolerance=close)


@pytest.mark.parametrize("options", FILTERS, ids=label)
def test_positions_stay_precise_on_65537_rows(backend, options):
    backend.check("resize", x=sample((1, 1, 65537, 1), FLOAT32), size=(50021, 1), **options)


def test_65537_planes(backend):
    x = np.tile(image([1, 2]), (65537, 1, 1, 1))
    backend.check("resize", x=x, size=(1, 1), expected=np.full((65537, 1, 1, 1), 1.5, FLOAT32))


@pytest.mark.parametrize("operator", ["resize", "resize_backward"])
@pytest.mark.parametrize("mode", ["nearest", "cubic"])
def test_tables_made_in_windows_change_nothing(backend, monkeypatch, operator, mode):
    source = sample((1, 100, 2, 110, 4), FLOAT16)
    arguments = call(operator, source, (270, 260), mode=mode, layout="NHWCD4")
    roomy = list(backend.run_each(operator, **arguments))
    monkeypatch.setattr(tables, "MAX_CACHED_BYTES", 0)
    roomy_plans = [plan for plan, _ in backend.run_each(operator, **arguments)]
    monkeypatch.setattr(backend, "engine", Engine(backend.device, workspace_budget=0))
    tight = backend.run_each(operator, **arguments)
    for roomy_plan, (_, (expected,)), (plan, (result,)) in zip(
        roomy_plans, roomy, tight, strict=True
    ):
        assert plan.workspace < roomy_plan.workspace
        assert EXACT.mismatch(result, expected) is None


@pytest.mark.parametrize("mode", ["nearest", "linear", "area"])
def test_launches_in_slices_change_nothing(emulated, monkeypatch, mode):
    monkeypatch.setattr(GpuRun, "SLICE_WORK", 30_000)
    emulated.check("resize", x=sample((3, 5, 90, 70), FLOAT32), size=(61, 53), mode=mode)


@pytest.mark.parametrize("width", [512, 515])
def test_nearest_in_windows_keeps_its_vectors_aligned(backend, monkeypatch, width):
    monkeypatch.setattr(tables, "MAX_CACHED_BYTES", 0)
    x = sample((1, 2, 3, 100), UINT8)
    backend.check("resize", Options(workspace_limit=5000), x=x, size=(5, width), mode="nearest")
