import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import opwire
from tests.pytorch.support import Network, assert_close, torch
from tests.support.servers import ROOT, ServerProcess, child_environment, running

RUN_EXPORTED = """
import sys, torch, opwire.torch
program = torch.export.load(sys.argv[1]).module()
torch.save(program(torch.load(sys.argv[2])), sys.argv[2])
"""


def python(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *arguments],
        env=child_environment(**variables),
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
def test_dataloader_workers():
    with ServerProcess(quick=True) as server:
        run = python("-m", "tests.pytorch.loader_script", OPWIRE_ADDRESS=server.address)
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines() == [
        "fork [0.0, 4.0, 8.0, 12.0]",
        "spawn [0.0, 4.0, 8.0, 12.0]",
        "parent 40.0 [1.]",
    ]


@pytest.mark.slow
def test_the_manuals_dataset_works_in_spawned_workers_after_the_parent_used_it(
    cpu_server, tmp_path
):
    manual = (ROOT / "docs/torch.md").read_text()
    (recipe,) = re.findall(r"```python\n([^`]*class Thumbnails.*?)\n+assert", manual, re.DOTALL)
    (tmp_path / "train.py").write_text(f"""
import torch, opwire.torch
{recipe}
if __name__ == "__main__":
    data = Thumbnails(torch.ones(1, 3, 8, 8), opwire.Client())
    loader = torch.utils.data.DataLoader(data, num_workers=1, multiprocessing_context="spawn")
    print(round(data[0].sum().item()), *(round(batch.sum().item()) for batch in loader))
""")
    run = python(tmp_path / "train.py", OPWIRE_ADDRESS=cpu_server.address)
    assert run.stdout == "48 48\n", run.stderr


@pytest.mark.slow
def test_an_exported_program_holds_no_address_or_token_and_runs_in_another_process(
    cpu_server, tmp_path
):
    program, tensor, x = tmp_path / "model.pt2", tmp_path / "x.pt", torch.randn(2, 2, 6, 7)
    with running() as first, opwire.Client(first.address, token="a-secret") as client:
        torch.export.save(torch.export.export(Network(client), (x + 1,)), program)
    assert b"opwire.resize" in program.read_bytes()
    assert not re.search(rb"a-secret|127\.0\.0\.1", program.read_bytes())
    torch.save(x, tensor)
    run = python("-c", RUN_EXPORTED, program, tensor, OPWIRE_ADDRESS=cpu_server.address)
    assert run.returncode == 0, run.stderr
    assert_close(torch.load(tensor), Network()(x))


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.6", reason="it has no fully_shard")
def test_fsdp(cpu_server, tmp_path):
    def rank(number):
        arguments = "-m", "tests.pytorch.fsdp_script", str(number), tmp_path / "rendezvous"
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        return python(*arguments, OPWIRE_ADDRESS=cpu_server.address, GLOO_SOCKET_IFNAME=loopback)

    pytest.importorskip("torchvision")
    with ThreadPoolExecutor() as threads:
        for run in threads.map(rank, range(2)):
            assert run.stdout.split()[-2:] == ["by_parameter", "flattened"], run.stderr


def test_importing_opwire_does_not_import_torch():
    assert python("-c", "import sys, opwire; print('torch' in sys.modules)").stdout == "False\n"


def test_without_torch_the_error_names_the_extra():
    run = python("-c", "import sys; sys.modules['torch'] = None; import opwire.torch")
    assert "pip install 'opwire[torch]'" in run.stderr.splitlines()[-1]
