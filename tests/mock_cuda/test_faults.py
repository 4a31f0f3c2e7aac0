"""A broken CUDA context refuses every later call, those that release things too."""

import subprocess
import sys

import numpy as np
import pytest

import opwire
from tests.mock_cuda.card import GPU
from tests.support.servers import ROOT, ServerProcess, child_environment
from tests.tenancy.wire import MIB, Wire, echo, grow, outcome

pytestmark = pytest.mark.usefixtures("card")  # It skips where the mock cannot run.


@pytest.mark.slow
def test_the_server_logs_a_fault_once_and_exits_without_tracebacks():
    command = ["-m", "tests.mock_cuda.server"]
    with (
        ServerProcess("--device", f"cuda:{GPU}", command=command) as server,
        opwire.Client(server.address) as client,
        Wire(server) as wire,
    ):
        kept = client.put(np.ones(4 * MIB, np.uint8))
        assert client.pad([1, 2], [(1, 0)]).tolist() == [0, 1, 2]
        upload = wire.start(echo(8 * MIB)).go_ahead()
        assert outcome(wire.future("Execute", grow(MIB))) == "DEVICE_FAULT"
        assert server.process.wait(60) == 1
        del kept, upload
        assert len(server.records) == len(server.log.splitlines())
        assert "Traceback" not in server.log
        (critical,) = [line for line in server.records if line["level"] == "critical"]
        assert "illegal memory access" in critical["message"]


@pytest.mark.slow
def test_an_embedded_server_leaves_no_tracebacks_either():
    done = subprocess.run(
        [sys.executable, "-m", "tests.mock_cuda.server", "--embedded"],
        cwd=ROOT,
        env=child_environment(),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "OK DEVICE_FAULT\n")
    (line,) = done.stderr.splitlines()
    assert "the device is broken" in line
