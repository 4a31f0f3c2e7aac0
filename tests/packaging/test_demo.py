import contextlib
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from examples import demo
from tests.support.images import file_of, viewed
from tests.support.servers import child_environment


def run_demo(*flags, **variables):
    return subprocess.run(
        [sys.executable, demo.__file__, *flags],
        env=child_environment(**{"OPWIRE_DEVICE": "cpu", **variables}),
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
def test_demo_checks_one_call_and_draws_its_results(tmp_path):
    picture = tmp_path / "new folder/demo.png"
    done = run_demo("--output", picture, OPWIRE_TENANTS="meant-for-another-server.toml")
    assert done.returncode == 0, done.stderr
    assert "coffee.png (467 kB) went up" in done.stdout
    with Image.open(picture) as sheet:
        assert all(panel.std() > 50 for panel in np.array_split(np.asarray(sheet), 4, axis=1))


def test_a_server_that_cannot_start_says_why():
    done = run_demo(OPWIRE_DEVICE="abacus")
    assert done.stderr == "demo: the server did not start\n"
    assert "'abacus'" in done.stdout


@pytest.mark.parametrize("name", ["missing.jpg", "."])
def test_a_bad_path_is_named_before_any_server_starts(tmp_path, monkeypatch, capsys, name):
    monkeypatch.setattr(sys, "argv", ["demo", "--image", str(tmp_path / name)])
    with pytest.raises(SystemExit, match=f"{tmp_path / name} is not a file"):
        demo.main()
    assert capsys.readouterr().out == ""


def test_a_bad_file_is_named_with_its_cause(tmp_path, monkeypatch, cpu_server):
    (tmp_path / "notes.jpg").write_text("not a picture")
    monkeypatch.setattr(sys, "argv", ["demo", "--image", str(tmp_path / "notes.jpg")])
    monkeypatch.setattr(demo, "server_process", lambda: contextlib.nullcontext(cpu_server.address))
    with pytest.raises(SystemExit, match=r"notes.jpg'\) is of no known image format"):
        demo.main()


@pytest.mark.parametrize("size", [(1, 1), (4000, 3), (2000, 2000)])
def test_pictures_of_any_size_go_through(tmp_path, client, size):
    Image.new("RGB", size, (10, 20, 30)).save(tmp_path / "image.jpg")
    *_, swirled = demo.transform(client, tmp_path / "image.jpg").values()
    np.testing.assert_allclose(np.median(viewed(swirled), axis=(0, 1)), [10, 20, 30], atol=2)


def test_a_wrong_result_ends_the_demo():
    right, wrong = ({"pad": file_of(np.uint8([[9, grey]]))} for grey in (7, 5))
    with pytest.raises(SystemExit, match="pad is 2 grey levels from the reference"):
        demo.check(wrong, right)
