"""opwire as users install it: in environments of its own, away from the checkout."""

import re
import shutil
import sys
import tomllib

import pytest

from tests.packaging.environments import PINS, Environment
from tests.support.servers import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(1200)]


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


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the oldest NumPy needs Python 3.11")
def test_the_client_works_with_the_oldest_versions_that_it_allows(wheel, place, cpu_server):
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [requirement.replace(">=", "==") for requirement in required]
    Environment(place / "venv", wheel, pins=oldest).check_client(cpu_server.address)


def test_a_wheel_runs_the_main_job(wheel, place):
    Environment(place / "venv", f"{wheel}[server]").check_server(place / "cache")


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
