import json

import pytest

from benchmarks.settings import Settings, Sizes
from benchmarks.timing import Effort

TINY = Settings(
    "tiny",
    Sizes(
        deformable=((1, 8, 5, 6),),
        frame=(27, 48, 3),
        thumbnail=(6, 7),
        features=(1, 4, 8, 8),
        beyond_cache=(2, 1, 8, 8),
        scores=((4, 9), (2, 3, 4, 4)),
        batch_conv=(2, 8, 4, 4),
        large_messages=(3 << 20,),
        photographs=((256, 300), (512, 520), (768, 800)),
        files=1,
        logits=(1, 5, 16, 32),
        clients=2,
        frames_in_a_row=1,
    ),
    Effort(min_rounds=1, max_rounds=1, seconds=0, turn=0),
)


@pytest.fixture
def tiny():
    return TINY


@pytest.fixture
def run_group(tmp_path):
    """Gives the exit status and the JSON document."""
    for package in ("torch", "torchvision", "cv2", "matplotlib", "pyarrow", "skimage"):
        pytest.importorskip(package)
    from benchmarks import command

    def run(group, settings=TINY):
        status = command.run([group], settings, tmp_path)
        assert (tmp_path / f"{group}-partial.png").read_bytes().startswith(b"\x89PNG")
        return status, json.loads((tmp_path / f"{group}-partial.json").read_text())

    return run
