"""Boxes, fits and orientations, against the rules worked by hand and against torchvision."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from PIL import Image

from opwire_kernels.errors import RejectedError
from opwire_kernels.ops.resize.spec import MODES
from opwire_kernels.tolerance import EXACT, OFF_BY_ONE
from tests.support.backends import problem_of
from tests.support.images import (
    file_of,
    mean_error,
    noise,
    photograph,
    picture,
    resized,
    tensors_of,
    viewed,
)


def decode(backend, file, size, **parameters):
    return backend.run("decode_images", **tensors_of([file]), size=size, **parameters)[0]


@pytest.mark.parametrize(
    ("shape", "size", "scaled", "corner"),
    [
        ((10, 15), 10, (10, 15), (0, 2)),  # 2.5 rounds to 2,
        ((10, 17), 10, (10, 17), (0, 4)),  # and 3.5 to 4.
        ((37, 20), (8, 9), (16, 9), (4, 0)),  # 16.65 is cut to 16.
        ((3, 5), (9, 9), (9, 15), (0, 3)),
    ],
)
def test_cover_keeps_the_middle(cpu, shape, size, scaled, corner):
    pixels = noise(*shape, 3)
    result = decode(cpu, file_of(pixels), size)
    middle = resized(pixels, scaled)[corner[0] :, corner[1] :][: len(result), : result.shape[1]]
    assert OFF_BY_ONE.mismatch(result, middle) is None


@pytest.mark.parametrize(
    ("shape", "scaled", "corner"),
    [((20, 9), (10, 5), (0, 2)), ((5, 40), (1, 10), (4, 0)), ((1, 500), (1, 10), (4, 0))],
)
def test_contain_rounds_half_up_and_adds_a_border(cpu, shape, scaled, corner):
    pixels = noise(*shape, 3)
    expected = np.full((10, 10, 3), (1, 2, 250), np.uint8)
    expected[corner[0] :, corner[1] :][: scaled[0], : scaled[1]] = resized(pixels, scaled)
    result = decode(cpu, file_of(pixels), 10, fit="contain", fill=(1, 2, 250))
    assert OFF_BY_ONE.mismatch(result, expected) is None


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(375, 500), (333, 217), (40, 61)])
def test_cover_is_torchvisions_resize_and_center_crop(cpu, shape):
    transforms = pytest.importorskip("torchvision.transforms")
    steps = [transforms.ToPILImage(), transforms.Resize(64), transforms.CenterCrop(64)]
    pixels = noise(*shape, 3)
    expected = np.asarray(transforms.Compose(steps)(pixels))
    assert OFF_BY_ONE.mismatch(decode(cpu, file_of(pixels), 64), expected) is None


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_refers_to_the_upright_image(cpu, kind, orientation):
    file = file_of(noise(20, 30, 3), kind, orientation)
    shown = viewed(file)
    height, width, _ = shown.shape
    assert cpu.run("image_sizes", **tensors_of([file])).tolist() == [[height, width]]
    boxes = np.array([[3.4 / width, 1.6 / height, 16.6 / width, 1]])
    result = decode(cpu, file, (height - 2, 14), boxes=boxes)
    np.testing.assert_array_equal(result, shown[2:, 3:17])


def test_a_box_has_at_least_one_pixel(cpu):
    pixels = noise(4, 4, 3)
    result = decode(cpu, file_of(pixels), 2, boxes=np.array([[0.99, 0.25, 1, 0.26]]))
    assert (result == pixels[1, 3]).all()


@pytest.mark.parametrize(  # The decoder shrinks by 8, 4 and 2.
    ("orientation", "size"), [*((n, 20) for n in range(1, 9)), (3, 50), (6, 100)]
)
def test_shrinking_while_decoding_moves_nothing(cpu, orientation, size):
    file = file_of(picture(801, 793), "jpeg", orientation, quality=95)
    boxes = np.array([[0.11, 0.23, 0.93, 0.9]])
    shown = viewed(file)
    top, bottom, left, right = np.rint(boxes[0, [1, 3, 0, 2]] * np.repeat(shown.shape[:2], 2))
    box = Image.fromarray(shown).crop((left, top, right, bottom))
    expected = np.asarray(box.resize((size, size), Image.BILINEAR))
    assert mean_error(decode(cpu, file, size, fit="stretch", boxes=boxes), expected) < 0.5


def detailed_pictures():
    columns = np.broadcast_to(np.arange(512)[:, None], (512, 512, 3))
    return {
        "a busy photograph": photograph(),
        "gravel": photograph("gravel")[..., None],
        "noise": noise(512, 512, 3) // 128 * 255,
        "stripes": np.uint8(columns % 17 < 8) * 255,
        "a checkerboard": np.uint8((columns // 6 + columns.swapaxes(0, 1) // 6) % 2) * 255,
    }


@pytest.mark.parametrize("size", [32, 64, 120])  # The decoder would shrink by 8, 4 and 2.
def test_fine_detail_is_not_shrunk_while_decoding(cpu, size):
    for name, pixels in detailed_pictures().items():
        file = file_of(pixels, "jpeg", quality=90)
        assert mean_error(decode(cpu, file, size), resized(viewed(file), size)) < 1.5, name


_LENGTHS = st.integers(1, 40)
_EDGES = st.lists(st.integers(0, 20), min_size=2, max_size=2, unique=True).map(sorted)


@hypothesis.settings(max_examples=100)
@hypothesis.given(
    shape=st.tuples(_LENGTHS | st.just(400), _LENGTHS),
    size=st.tuples(_LENGTHS, _LENGTHS),
    edges=st.none() | st.tuples(_EDGES, _EDGES),
    fit=st.sampled_from(["cover", "contain", "stretch"]),
    mode=st.sampled_from(MODES),
    channels=st.sampled_from([1, 3, 4]),
    orientation=st.integers(1, 8),
)
def test_computing_only_what_is_kept_changes_nothing(cpu, shape, edges, orientation, **call):
    call |= tensors_of([file_of(noise(*shape, 4), "png", orientation)])
    if edges:
        call["boxes"] = np.transpose(edges).reshape(1, 4) / 20
    hypothesis.assume(call["fit"] != "cover" or shape[0] < 400)  # Too large for the reference.
    tolerance = EXACT if call["mode"].startswith("nearest") else OFF_BY_ONE
    cpu.check("decode_images", tolerance=tolerance, **call)


def test_a_sliver_is_not_enlarged_whole(cpu):
    pixels = np.repeat(np.uint8([10, 99, 200]), 100_000).reshape(1, -1, 1)
    assert (decode(cpu, file_of(pixels), 500, channels=1) == 99).all()


@pytest.mark.parametrize(
    "box",
    [(0.5, 0, 0.5, 1), (0, 0.6, 1, 0.4), (-0.1, 0, 1, 1), (0, 0, 224, 224), (0, 0, np.nan, 1)],
)
def test_a_bad_box_is_refused(cpu, box):
    files = tensors_of([file_of(noise(4, 4, 3))] * 2)
    with pytest.raises(RejectedError, match=r"boxes\[1\] is .* fractions of the image"):
        cpu.run("decode_images", **files, size=2, boxes=np.array([(0, 0, 1, 1), box]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 0}, r"size is \(0, 0\)"),
        ({"channels": 2}, "channels is 2; it must be 1, 3 or 4"),
        ({"fill": 256}, "fill is 256; it must have whole numbers"),
        ({"fill": 0.5}, "fill is 0.5"),
        ({"fill": np.nan}, "fill is nan"),
        ({"fill": (1, 2)}, "fill has 2 values; channels is 3"),
        ({"boxes": np.zeros(4)}, r"boxes has shape \(4,\); it must be \(1, 4\)"),
        ({"lengths": np.ones(1)}, "lengths has dtype float64"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(RejectedError, match=message):
        problem_of("decode_images", **tensors_of([b"x"]) | {"size": 4} | change)


@pytest.mark.parametrize("lengths", [[], [3], [-1, 5], [2**63 - 1, 2**63 - 1, 6]])
def test_lengths_must_fit_the_data(cpu, lengths):
    with pytest.raises(RejectedError, match="lengths"):
        cpu.run("image_sizes", data=np.zeros(4, np.uint8), lengths=np.int64(lengths))
