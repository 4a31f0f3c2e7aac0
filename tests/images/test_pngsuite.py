"""The check behind `make pngsuite` can fail."""

import numpy as np

from tests.pngsuite import run_folder
from tests.support.images import file_of, noise


def test_a_wrong_pixel_and_a_missing_file_are_reported(client, tmp_path, capsys):
    pixels = noise(5, 7, 4) | 2
    for name in "right", "wrong":
        (tmp_path / f"{name}.png").write_bytes(file_of(pixels))
    other = pixels.copy()
    other[4, 6, 3] -= 2
    np.savez(tmp_path / "expected.npz", right=pixels, wrong=other, missing=pixels)
    assert run_folder(tmp_path, client) == 2
    missing, wrong, total = capsys.readouterr().out.splitlines()
    assert missing.startswith("FAILED missing ")
    assert (wrong, total) == ("FAILED wrong is off by 2 with channels=4", "1 passed, 2 failed")
