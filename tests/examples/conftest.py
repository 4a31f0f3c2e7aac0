import runpy
import types

import pytest

from tests.support.servers import ROOT


@pytest.fixture
def run_example(cpu_server, monkeypatch, capsys):
    """Runs an example as a script. Returns its names, and the lines that it printed."""
    pytest.importorskip("skimage")
    monkeypatch.setenv("OPWIRE_ADDRESS", cpu_server.address)

    def run(name):
        names = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        return types.SimpleNamespace(**names), capsys.readouterr().out.splitlines()

    return run
