"""Which elements batch convolution multiplies, on ordinary and on extreme shapes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwire_kernels.algorithms import Options
from opwire_kernels.layouts import LAYOUTS
from opwire_kernels.ops.batch_conv.spec import ACTIVATIONS
from opwire_kernels.tolerance import FLOAT_SUM
from tests.kernels.batch_conv.cases import KINDS, arguments
from tests.support.backends import reference

OPERATOR = "batch_conv_bias"
UNIT_SCALES = {"x_scale": 1.0, "weight_scale": 1.0, "out_scale": 1.0}


def pairs(lowest, highest):
    return st.tuples(st.integers(lowest, highest), st.integers(lowest, highest))


@st.composite
def calls(draw, kinds=tuple(KINDS)):
    kind = draw(st.sampled_from(kinds))
    pack = LAYOUTS[KINDS[kind][1]].pack
    groups = draw(st.integers(1, 3))
    filter_size, dilation, padding = draw(pairs(1, 4)), draw(pairs(1, 2)), draw(pairs(0, 4))
    image = [
        max(1, (taps - 1) * step + 1 - 2 * side) + spare
        for taps, step, side, spare in zip(
            filter_size, dilation, padding, draw(pairs(0, 9)), strict=True
        )
    ]
    return arguments(
        kind,
        (draw(st.integers(1, 2)), groups * pack * draw(st.integers(1, 5)), *image),
        groups * pack * draw(st.integers(1, 10 // pack)),
        filter_size,
        groups=groups,
        stride=draw(pairs(1, 3)),
        padding=padding,
        dilation=dilation,
        flip=draw(st.booleans()),
        bias=draw(st.sampled_from([None, "channel", "element"])),
        z=draw(st.booleans()),
        per_channel=draw(st.booleans()),
        activation=draw(st.sampled_from(ACTIVATIONS)),
    )


@given(call=calls())
def test_any_call_matches_the_reference(backend, call):
    backend.check(OPERATOR, **call)


@given(call=calls(["float"]))
def test_the_reference_matches_torch(call):
    torch = pytest.importorskip("torch")
    x, weight = (torch.from_numpy(call[name]).double() for name in ("x", "weight"))
    weight = weight.flip(3, 4) if call["flip"] else weight
    window = {name: call[name] for name in ("stride", "padding", "dilation")}
    groups = x.shape[1] // weight.shape[2]
    sums = torch.stack(
        [torch.conv2d(*sample, groups=groups, **window) for sample in zip(x, weight, strict=True)]
    )
    for term in (call[name] for name in ("bias", "z") if name in call):
        sums += torch.from_numpy(term[:, None, None] if term.ndim == 1 else term)
    nn = torch.nn
    layers = nn.Identity, nn.ReLU, nn.Hardswish, nn.Sigmoid, nn.SiLU
    expected = layers[ACTIVATIONS.index(call["activation"])]()(sums).float().numpy()
    assert FLOAT_SUM[expected.dtype].mismatch(reference(OPERATOR, **call), expected) is None


@given(call=calls(["NCHW4"]))
def test_the_layout_changes_no_value(call):
    unpack = LAYOUTS["NCHW4"].to_nchw
    plain = {name: unpack(value) if np.ndim(value) == 5 else value for name, value in call.items()}
    plain |= {"weight": np.stack([unpack(filters) for filters in call["weight"]]), "layout": "NCHW"}
    np.testing.assert_array_equal(reference(OPERATOR, **plain), unpack(reference(OPERATOR, **call)))


def test_template_matching_agrees_with_opencv(backend):
    cv2 = pytest.importorskip("cv2")
    call = arguments("float", (1, 1, 90, 80), 1, (40, 50), bias=None)
    scores = cv2.matchTemplate(call["x"][0, 0], call["weight"][0, 0, 0], cv2.TM_CCORR)
    backend.check(OPERATOR, expected=scores[None, None], **call)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stride", [(2, 3), (40, 1)])
def test_a_large_flipped_filter_with_a_stride(backend, kind, stride):
    backend.check(OPERATOR, **arguments(kind, (1, 4, 75, 12), 4, (67, 5), stride=stride, flip=True))


@pytest.mark.parametrize("filters", [1, 8])
@pytest.mark.parametrize(("flip", "picture"), [(False, [[4, 3], [2, 1]]), (True, [[1, 2], [3, 4]])])
def test_an_impulse_draws_the_filter(backend, filters, flip, picture):
    backend.check(
        OPERATOR,
        x=np.ones((1, 1, 1, 1), np.int8),
        weight=np.tile(np.int8([[1, 2], [3, 4]]), (1, filters, 1, 1, 1)),
        padding=1,
        flip=flip,
        expected=np.tile(np.int8(picture), (1, filters, 1, 1)),
        **UNIT_SCALES,
    )


def test_each_group_of_each_sample_has_its_own_filter(backend):
    backend.check(
        OPERATOR,
        x=np.int8([[1, 2], [3, 4]]).reshape(2, 2, 1, 1),
        weight=np.int8([[5, 6], [7, 8]]).reshape(2, 2, 1, 1, 1),
        expected=np.int8([[5, 12], [21, 32]]).reshape(2, 2, 1, 1),
        **UNIT_SCALES,
    )


def test_a_bias_may_have_the_axes_of_the_result(backend):
    call = arguments("NCHW4", (2, 4, 3, 3), 8, (1, 1))
    expected = reference(OPERATOR, **call)
    call["bias"] = call["bias"].reshape(1, 2, 1, 1, 4)
    backend.check(OPERATOR, expected=expected, **call)


def test_a_nan_reaches_only_the_results_that_read_it(backend):
    call = arguments("float", (3, 2, 5, 5), 3, (2, 2))
    call["x"][0, 1, 2, 4] = np.nan
    assert np.isnan(reference(OPERATOR, **call)).sum() == 3 * 2
    backend.check(OPERATOR, **call)


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_batch_gives_an_empty_result(backend, kind):
    call = arguments(kind, (1, 4, 5, 5), 8, (3, 3), z=True)
    call |= {name: call[name][:0] for name in ("x", "weight", "z")}
    y = backend.run(OPERATOR, **call)
    assert (y.shape, y.dtype) == (call["z"].shape, call["z"].dtype)


@pytest.mark.parametrize("filters", [1, 8])
@pytest.mark.parametrize("far", [2**30 - 8, 2**31 - 1])
@pytest.mark.parametrize("flip", [False, True])
def test_vast_steps_do_not_wrap_into_the_image(backend, filters, far, flip):
    for window in ({"stride": far}, {"dilation": far}, {"stride": far, "dilation": far}):
        call = arguments("NCHW", (1, 3, 4, 4), filters, (3, 3), padding=far, flip=flip, **window)
        backend.check(OPERATOR, **call)


@pytest.mark.parametrize("image", [(65537, 1, 1, 2), (1, 1, 65538, 2)])
def test_no_size_is_bound_by_a_grid_axis(backend, image):
    backend.check(OPERATOR, **arguments("NCHW", image, 1, (1, 2)))


@pytest.mark.parametrize("spare", [0, 1])
@pytest.mark.parametrize("flip", [False, True])
def test_offsets_reach_the_end_of_32_bits(backend, spare, flip):
    """Without `spare`, this is the widest padding that a SmallWindow takes."""
    far = (2**31 - 1 - 16) // 8 + spare
    window = {"padding": (far, 0), "dilation": (far, 1), "flip": flip}
    backend.check(OPERATOR, **arguments("NCHW4", (1, 4, 4, 4), 8, (3, 2), **window))


@pytest.mark.parametrize(
    ("kind", "image", "filter_size"),
    [("NCHW4", (2, 4, 9, 9), (3, 3)), ("NCHW", (2, 8, 6, 6), (1, 1))],
)
def test_an_image_that_is_read_in_place_needs_no_workspace(emulated, kind, image, filter_size):
    plan = emulated.plan(OPERATOR, **arguments(kind, image, 8, filter_size))
    assert (plan.algorithm_name, plan.workspace) == ("mma_implicit_gemm", 0)


def test_a_long_filter_needs_no_workspace_on_a_gpu(emulated):
    call = arguments("float", (1, 1, 2, 1400), 1, (2, 1300))
    assert emulated.plan(OPERATOR, **call).workspace > 0
    emulated.check(OPERATOR, Options(workspace_limit=0), **call)


@pytest.mark.large
@pytest.mark.parametrize("layout", ["NCHW", "NCHW4"])
def test_the_last_sample_of_two_gigabytes_is_right(backend, layout):
    """A wide stride keeps the work small, while offsets into x pass 2**31."""
    call = arguments(layout, (1, 4, 1024, 1024), 8, (2, 2), stride=1022)
    expected = reference(OPERATOR, **call)
    x = np.zeros((513, *call["x"].shape[1:]), np.int8)
    x[-1] = call["x"][0]
    call |= {"x": x, "weight": call["weight"].repeat(513, axis=0)}
    repacking = backend.name == "emulated" and layout == "NCHW"  # Emulated, that takes too long.
    for name in ["direct"] if repacking else backend.algorithms(OPERATOR, **call):
        np.testing.assert_array_equal(backend.run(OPERATOR, Options(name), **call)[-1:], expected)
