import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image

from examples import demo
from tests.support.servers import child_environment

GREY = np.uint8([[0, 51, 102], [153, 204, 255]])
RGB = np.stack([GREY, GREY[::-1], 255 - GREY], axis=-1)


def run_demo(*flags, **variables):
    return subprocess.run(
        [sys.executable, demo.__file__, *flags],
        env=child_environment(**{"OPWIRE_DEVICE": "cpu", **variables}),
        capture_output=True,
        text=True,
    )


def reloaded(folder, image, name="image.png", **options):
    image.save(folder / name, **options)
    return demo.load_photograph(folder / name)


def test_demo_checks_three_operators_and_draws_them(tmp_path):
    picture = tmp_path / "new folder/demo.png"
    done = run_demo("--output", picture, OPWIRE_TENANTS="meant-for-another-server.toml")
    assert done.returncode == 0, done.stderr
    timed = [line.split()[0] for line in done.stdout.splitlines() if " ms " in line]
    assert timed == ["resize", "pad", "deform_conv2d"]
    with Image.open(picture) as sheet:
        assert all(panel.std() > 50 for panel in np.array_split(np.asarray(sheet), 4, axis=1))


def test_a_server_that_cannot_start_says_why():
    done = run_demo(OPWIRE_DEVICE="abacus")
    assert done.stderr == "demo: the server did not start\n"
    assert "'abacus'" in done.stdout


@pytest.mark.parametrize("name", ["missing.jpg", "notes.jpg", "cut-short.jpg", "."])
def test_a_bad_path_is_named_before_any_server_starts(tmp_path, monkeypatch, capsys, name):
    (tmp_path / "notes.jpg").write_text("not a picture")
    Image.effect_noise((64, 64), 50).save(tmp_path / "whole.jpg")
    (tmp_path / "cut-short.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:1000])
    monkeypatch.setattr(sys, "argv", ["demo", "--image", str(tmp_path / name)])
    with pytest.raises(SystemExit, match=f"{tmp_path / name} cannot be read as a picture"):
        demo.main()
    assert capsys.readouterr().out == ""


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # The camera was turned a quarter clockwise.
    loaded = reloaded(tmp_path, Image.fromarray(RGB), exif=exif)
    np.testing.assert_array_equal(loaded, np.rot90(RGB, -1))


@pytest.mark.parametrize(
    ("pixels", "name"),
    [(GREY, "8.png"), (np.uint16(GREY) * 257, "16.png"), (np.float32(GREY) / 255, "float.tiff")],
)
def test_greyscale_of_any_depth_becomes_rgb(tmp_path, pixels, name):
    loaded = reloaded(tmp_path, Image.fromarray(pixels), name)
    np.testing.assert_array_equal(loaded, np.dstack([GREY] * 3))


def test_transparency_becomes_white(tmp_path):
    alpha = np.uint8([[255] * 3, [0] * 3])
    loaded = reloaded(tmp_path, Image.fromarray(np.dstack([RGB, alpha])))
    np.testing.assert_array_equal(loaded, [RGB[0], np.full((3, 3), 255)])


@pytest.mark.parametrize("size", [(1, 1), (4000, 3), (2000, 2000)])
def test_pictures_of_any_size_go_through(tmp_path, client, size):
    photograph = reloaded(tmp_path, Image.new("RGB", size, (10, 20, 30)), "image.bmp")
    *_, swirled = demo.transform(client, photograph).values()
    np.testing.assert_allclose(np.median(swirled, axis=(0, 1)), [10, 20, 30], atol=1)


def test_a_wrong_result_ends_the_demo():
    class Wrong:
        def pad(self, x):
            return x + 1

        def with_options(self, algorithm):
            return type("Reference", (), {"pad": staticmethod(np.copy)})

    with pytest.raises(SystemExit, match=r"pad is 1\.0 from the reference"):
        demo.run_checked(Wrong(), "pad", 0, GREY[:1])
