import json

import numpy as np
import pytest

from tests.conformance import run_folder
from tests.support.servers import skip_check


@pytest.mark.parametrize("device", ["cpu", "emulated"])
def test_it_counts_passes_and_misses(tmp_path, capsys, device):
    np.savez(tmp_path / "pad.npz", x=[1, 2], right=[0, 1, 2], wrong=[1, 1, 2])
    case = {"op": "pad", "file": "pad.npz", "inputs": {"x": "x"}, "rtol": 0, "atol": 0}
    cases = [
        {**case, "id": "right", "params": {"pad_width": [[1, 0]]}, "outputs": ["right"]},
        {**case, "id": "wrong", "params": {"pad_width": [[1, 0]]}, "outputs": ["wrong"]},
        {**case, "id": "refused", "params": {"pad_width": [[-1, 0]]}, "outputs": ["right"]},
    ]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    assert run_folder(tmp_path, device, skip_check) == 2
    report = capsys.readouterr().out
    assert "FAILED wrong with naive" in report
    assert report.endswith("1 passed, 2 failed\n")
