import subprocess
import sys

from tests.support.servers import ServerProcess, child_environment


def python(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *arguments],
        env=child_environment(**variables),
        capture_output=True,
        text=True,
    )


def test_dataloader_workers():
    with ServerProcess(quick=True) as server:
        run = python("-m", "tests.pytorch.loader_script", OPWIRE_ADDRESS=server.address)
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines() == [
        "fork [0.0, 4.0, 8.0, 12.0]",
        "spawn [0.0, 4.0, 8.0, 12.0]",
        "parent 40.0 [1.]",
    ]


def test_importing_opwire_does_not_import_torch():
    assert python("-c", "import sys, opwire; print('torch' in sys.modules)").stdout == "False\n"


def test_without_torch_the_error_names_the_extra():
    run = python("-c", "import sys; sys.modules['torch'] = None; import opwire.torch")
    assert "pip install 'opwire[torch]'" in run.stderr.splitlines()[-1]
