"""The manual's examples run, and what it lists is what exists."""

import dataclasses
import re

import pytest

from opwire._wire.status import Reason
from opwire_kernels import families
from opwire_server._config.limits import Limits
from opwire_server._config.settings import Settings, flag
from tests.support.servers import ROOT, running

PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if EXAMPLE.search(text)])
def test_examples_run(page, monkeypatch, tmp_path):
    source = "\n".join(EXAMPLE.findall(PAGES[page]))
    for optional in ("torch", "torchvision", "tqdm"):
        if re.search(rf"^(import|from) (opwire\.)?{optional}\b", source, re.MULTILINE):
            pytest.importorskip(optional)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").symlink_to(ROOT / "docs")  # The README reads its picture.
    with running() as server:
        monkeypatch.setenv("OPWIRE_ADDRESS", server.address)
        exec(compile(source, page, "exec"), {"__name__": "__main__"})


def test_every_flag_limit_reason_and_algorithm_is_documented():
    for name in [*map(flag, Settings.model_fields), *(f.name for f in dataclasses.fields(Limits))]:
        assert f"`{name}`" in PAGES["docs/server.md"]
    for reason in Reason:
        assert f"| `{reason.name}` | `{reason.code.name}` |" in PAGES["docs/protocol.md"]
    for kind in ("cpu", "cuda"):
        for operator, algorithms in families.algorithms(kind).items():
            (page,) = (
                text
                for name, text in PAGES.items()
                if name.startswith("docs/operators/") and f"\n{operator}(" in text
            )
            assert all(f"`{algorithm.name}`" in page for algorithm in algorithms), operator
