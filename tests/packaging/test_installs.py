"""opwire as users install it: in environments of its own, away from the checkout."""

import json
import re
import shutil
import sys

import grpc
import numpy as np
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from opwire._wire.framing import SERVICE
from tests.cluster.programs import documented
from tests.inference.raw_client import RawClient
from tests.packaging.environments import PINS, Environment, oldest_versions
from tests.support.servers import ROOT
from tests.tenancy.scraping import Scrape

pytestmark = [pytest.mark.install, pytest.mark.timeout(1200)]
needs_the_oldest_python = pytest.mark.skipif(
    sys.version_info >= (3, 12), reason="the oldest NumPy needs Python 3.11"
)
PLUGIN_JOB = """
import sys, opwire
with opwire.Client(sys.argv[1]) as gpu:
    g = gpu.graph()
    shrunk = g.call("acme.shrink", g.cast([-3, 0.25, 2], "float32"), level=0.5)
    print(g.run(g.pad(shrunk, [(1, 0)])).tolist())
"""


@pytest.fixture(scope="module")
def plain(wheel, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("plain"), wheel)
    yield environment
    shutil.rmtree(environment.folder)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """Servers are installed in turn at one path, so that only the first has to compile."""
    folder = tmp_path_factory.mktemp("server")
    yield folder
    shutil.rmtree(folder)


def test_a_plain_install_is_thin_and_is_a_whole_client(plain, cpu_server):
    assert set(plain.versions()) == {"opwire", "grpcio", "numpy", "protobuf", "typing-extensions"}
    plain.check_client(cpu_server.address)


def test_without_its_extra_the_server_says_which_is_missing(plain):
    done = plain.run("bin/opwire-server")
    assert done.returncode
    assert "install opwire[server], opwire[cuda12] or opwire[cuda13]" in done.stderr
    assert "Traceback" not in done.stderr


def test_mypy_sees_the_signatures_of_an_installed_client(plain):
    (plain.folder / "user.py").write_text(
        "import opwire\n"
        "client = opwire.Client()\n"
        "reveal_type(client.resize([1], 2))\n"
        "client.resize([1], 2, mode='trilinear')\n"
        "client.pad([1])\n"
    )
    mypy = [sys.executable, "-m", "mypy", "--strict", f"--python-executable={plain.python}"]
    report = plain.run(*mypy, "user.py").stdout
    assert re.search(r'user.py:3: note: Revealed type is "numpy.ndarray', report), report
    assert re.findall(r"user.py:(\d): error: .*\[(.+)\]", report) == [
        ("4", "arg-type"),
        ("5", "call-arg"),
    ]


@needs_the_oldest_python
def test_the_client_works_with_the_oldest_versions_that_it_allows(wheel, place, cpu_server):
    Environment(place / "venv", wheel, pins=oldest_versions()).check_client(cpu_server.address)


@needs_the_oldest_python
def test_every_port_works_with_the_oldest_versions_that_the_server_allows(wheel, place):
    environment = Environment(place / "venv", f"{wheel}[server]", pins=oldest_versions("server"))
    ports = [f"--{name}-listen=127.0.0.1:0" for name in ("inference", "health", "metrics")]
    for _ in "compiles", "loads from the cache":
        with environment.server(place / "oldest-cache", *ports) as server:
            environment.check_client(server.address)
            check_other_ports(environment, server)
            server.process.terminate()
            assert server.process.wait(60) == 0
            assert {json.loads(line)["level"] for line in server.log.splitlines()} == {"info"}


def check_other_ports(environment, server):
    with RawClient(server.ready["inference_listen"]) as client:
        (padded,) = client.infer("pad", x=np.ones(1, np.uint8), pad_width=[[1, 0]]).values()
    assert padded.tolist() == [0, 1]
    assert environment.run("bin/opwire", "health", server.ready["health_listen"]).returncode == 0
    assert Scrape(server.ready["metrics_listen"]).total("opwire_calls_total", code="OK")
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        assert ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol(SERVICE).service


def test_a_wheel_runs_the_main_job_and_the_manuals_plug_in(wheel, place):
    environment = Environment(place / "venv", f"{wheel}[server]")
    plugin = environment.folder / "acme.py"
    plugin.write_text(documented("plugins.md", 'operator("acme.shrink"'))
    example = documented("plugins.md", "check(shrink")
    done = environment.run(environment.python, "-c", f"from acme import shrink\n{example}")
    assert done.returncode == 0, done.stderr
    with environment.server(place / "cache", "--plugins", plugin) as server:
        environment.check_client(server.address)
        done = environment.run(environment.python, "-I", "-c", PLUGIN_JOB, server.address)
    assert done.stdout == "[0.0, -2.5, 0.0, 1.5]\n", done.stderr


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_git_url_runs_the_main_job(place):
    url = ROOT.as_uri().replace("file://", "git+file://localhost")  # Older pips demand a host.
    Environment(place / "venv", f"opwire[server] @ {url}").check_server(place / "cache")


def test_the_server_runs_beside_tritonclient(wheel, place):
    held_back = ("grpcio", "ml_dtypes", "protobuf")
    pins = [pin for pin in PINS if not pin.startswith(held_back)]
    requirements = f"{wheel}[server]", "tritonclient[grpc]==2.75.*"
    environment = Environment(place / "venv", *requirements, pins=pins)
    assert environment.versions()["protobuf"].startswith("6.")
    environment.check_server(place / "cache")
