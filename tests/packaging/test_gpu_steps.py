"""The real commands behind the steps of `make gpu-check`, as far as they run without a GPU."""

import contextlib
import threading
import time
from dataclasses import replace

import pytest

import opwire
import opwire_server
from opwire_kernels import families
from tests.support.servers import child_environment, running, wait_until
from tools import gpu_probe, gpu_steps
from tools.gpu_report import Report
from tools.steps import Runner

MARKED_TESTS = """
import pathlib, time, pytest

@pytest.mark.gpu
def test_wrong():
    assert False

@pytest.mark.gpu
@pytest.mark.parametrize("kind", [
    pytest.param("large", marks=pytest.mark.large),
    pytest.param("install", marks=pytest.mark.install),
])
def test_left_out(kind):
    assert False

def test_without_a_gpu():
    assert False

@pytest.mark.gpu
def test_endless():
    time.sleep(1)  # For the first failure to be reported.
    pathlib.Path(__file__).with_name("reached").touch()
    time.sleep(300)
"""


def test_tests_leave_out_the_large_ones_and_name_their_failures_when_stopped(tmp_path):
    (tmp_path / "test_marked.py").write_text(MARKED_TESTS)
    step = gpu_steps.tests()
    more = ["--config-file=pyproject.toml", "--numprocesses=1", str(tmp_path / "test_marked.py")]
    runner = Runner(Report(tmp_path / "results", ["tests"]), child_environment())

    def interrupt():
        wait_until((tmp_path / "reached").exists, seconds=120)
        runner.interrupted = True

    threading.Thread(target=interrupt, daemon=True).start()
    (outcome,) = runner.run([replace(step, command=[*step.command, *more])], time.monotonic() + 120)
    (failure,) = (line for line in outcome.output if line.startswith("FAILED"))
    assert "test_wrong" in failure


@pytest.fixture
def serve(monkeypatch):
    """Gives the smoke test a server on the CPU, with another check at start-up."""

    def use(check):
        @contextlib.contextmanager
        def embedded(device):
            with running("cpu", check=check) as server:
                yield server.address

        monkeypatch.setattr(opwire_server, "embedded", embedded)

    return use


def test_the_smoke_test_passes_on_a_sound_device(capsys):
    gpu_probe.smoke("cpu")
    assert "every kernel matches the reference" in capsys.readouterr().out


def test_the_smoke_test_names_an_algorithm_that_is_wrong(serve):
    name = families.algorithms("cpu")["resize"][0].name
    serve(lambda engine: engine.withdrawn.update({("resize", name): "y: 3 elements differ"}))
    with pytest.raises(SystemExit, match=f"resize with algorithm '{name}' is wrong: y: 3 elements"):
        gpu_probe.smoke()


def test_the_smoke_test_notices_a_wrong_reply(serve, monkeypatch):
    serve(lambda engine: None)
    pad = opwire.Client.pad
    monkeypatch.setattr(opwire.Client, "pad", lambda *call, mode: pad(*call, mode="constant"))
    with pytest.raises(SystemExit, match="pad through the server differs"):
        gpu_probe.smoke()
