import sys
import threading

import numpy as np
import pytest

from tests.support.images import file_of, photograph

torch = pytest.importorskip("torch")
pytest.importorskip("tqdm")

from examples import train_on_photographs as example  # noqa: E402


@pytest.mark.slow
def test_it_learns_from_a_folder_as_people_keep_them(tmp_path, cpu_server, monkeypatch, capsys):
    files = {
        "cat/IMG_1.JPG": file_of(photograph("chelsea"), "jpeg", orientation=6),
        "cat/older/2.webp": file_of(photograph("chelsea")[::2, ::2], "webp"),
        "cat/._IMG_1.JPG": b"what macOS leaves on other disks",
        "coffee/cup.png": file_of(photograph("coffee")[::3, ::3]),
        "coffee/notes.txt": b"no sugar",
        "rocket.jpeg": file_of(photograph("rocket"), "jpeg"),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    monkeypatch.setenv("OPWIRE_ADDRESS", cpu_server.address)
    monkeypatch.setattr(sys, "argv", ["train", str(tmp_path), "--steps", "50"])
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # The others would only spin, on the server's cores.
    try:
        example.main()
    finally:
        torch.set_num_threads(threads)
    printed = capsys.readouterr()
    found, accuracy = printed.out.splitlines()
    assert found == "4 photographs in 3 classes"
    assert int(accuracy.split()[-1].removesuffix("%")) >= 90
    assert "50/50" in printed.err


def test_several_calls_are_in_flight_and_labels_stay_with_their_images(monkeypatch):
    together = threading.Barrier(example.IN_FLIGHT, timeout=30)

    def load(gpu, paths, boxes):
        together.wait()
        return paths

    monkeypatch.setattr(example, "load", load)
    numbers = np.arange(50)
    batches = list(example.batches(None, numbers, numbers, 2 * example.IN_FLIGHT))
    assert len(batches) == 2 * example.IN_FLIGHT
    assert all(paths == labels.tolist() for paths, labels in batches)
