"""The tasks that open the operations guide, with a real server and the real commands."""

import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire
from tests.support.servers import ServerProcess, child_environment, wait_until
from tests.tenancy.team import digest

SIDE = 2048


def command(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, "-m", *arguments],
        env=child_environment(**variables),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def enrol(file, name, *flags):
    """Adds a tenant as the guide says to, and returns its token."""
    printed = command("opwire_server", "token", name, *flags)
    with file.open("a") as tenants:
        tenants.write(printed[printed.index("[tenants.") :])
    return re.search(r"opw_\S+", printed)[0]


def hog_the_device(client, matrix):
    """A cheap node, and then products that would take minutes."""
    graph = client.graph()
    value = graph.pad(matrix, [(0, 0), (0, 0)])
    for _ in range(1000):
        value = graph.matmul(value, matrix)
    return graph.run(opwire.keep(value))


def work_steadily(client, kept, stop):
    """Returns how many calls it made. It raises if one fails or is wrong."""
    count = 0
    while not stop.wait(0.01):
        count += 1
        assert client.pad(kept, [(0, 1)], value=count).tolist() == [0, 1, 2, count]
    return count


@pytest.mark.slow
def test_the_admin_finds_and_stops_the_hog_and_the_other_tenant_loses_nothing(tmp_path):
    file = tmp_path / "tenants.toml"
    tokens = {name: enrol(file, name) for name in ("research", "vision")}
    admin_token = enrol(file, "ops", "--admin")
    stop = threading.Event()
    with (
        ThreadPoolExecutor() as pool,
        ServerProcess(f"--tenants={file}", f"--work-limit={10**14}", quick=True) as server,
        opwire.Client(server.address, tokens["research"]) as research,
        opwire.Client(server.address, tokens["vision"]) as vision,
    ):

        def admin(*arguments):
            arguments = "opwire", *arguments, "--json", server.address
            return json.loads(command(*arguments, OPWIRE_TOKEN=admin_token).splitlines()[-1])

        def logged(**fields):
            return [line for line in server.records if fields.items() <= line.items()]

        kept = vision.put(np.arange(3))
        matrices = [research.put(np.eye(SIDE, dtype=np.float32)) for _ in range(3)]
        vision.pad(kept, [(0, 1)])  # Loads the kernel, which would count as its device time.
        steady = pool.submit(work_steadily, vision, kept, stop)
        hog = pool.submit(hog_the_device, research, matrices[0])

        def the_hog_stands_out():
            busiest, second, _ = admin("tenants")
            return busiest if busiest["device_seconds"] > second["device_seconds"] + 1.5 else None

        busiest = wait_until(the_hog_stands_out, seconds=120)
        assert (busiest["tenant"], busiest["stored_tensors"]) == ("research", 3)
        now = admin("top", "--count=2", "--interval=0.5")["tenants"]
        assert [row["tenant"] for row in now] == ["research", "vision", "ops"]
        assert now[0]["device_share"] > now[1]["device_share"]
        oldest = admin("calls")[0]
        assert (oldest["tenant"], oldest["state"]) == ("research", "running")
        assert admin("cancel", oldest["call_id"])["tenant"] == "research"
        with pytest.raises(opwire.Cancelled):
            hog.result(60)

        (line,) = wait_until(lambda: logged(message="call", call_id=oldest["call_id"]))
        assert (line["peer"], line["token"]) == (oldest["peer"], digest(tokens["research"])[:8])
        slowest = max(line["nodes"], key=lambda node: node["device_ms"])
        assert slowest["operator"] == "matmul"
        assert slowest["inputs"] == [f"float32[{SIDE}, {SIDE}]"] * 2

        assert admin("free", "research")["freed_bytes"] == sum(each.nbytes for each in matrices)
        with pytest.raises(opwire.NotFound):
            matrices[1].numpy()
        stop.set()
        calls = steady.result(60)

        after = {row["tenant"]: row for row in admin("tenants")}
        assert (after["research"]["memory_used"], after["research"]["running_calls"]) == (0, 0)
        assert len(logged(tenant="research", operator="graph")) == 1  # It was not tried again.
        assert (after["vision"]["stored_tensors"], after["vision"]["finished_calls"]) == (
            1,
            calls + 2,
        )
        assert calls > 10
        assert {line["code"] for line in logged(tenant="vision")} == {"OK"}
        assert [line["message"] for line in logged(by="ops")] == [
            "cancelled a call",
            "freed remote tensors",
        ]
