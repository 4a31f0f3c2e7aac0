import collections
import signal

import hypothesis
import pytest

import opwire
from tests.support.backends import Backend, cuda_device
from tests.support.servers import running

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# A script's background job ignores SIGINT, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip. pytest's own `-rs` has one for each test."""
    reasons = collections.Counter(
        report.longrepr[2].removeprefix("Skipped: ").split(":")[0]
        for report in terminalreporter.stats.get("skipped", ())
    )
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"skipped {count:4}: {reason[:80]}")


@pytest.fixture(scope="session")
def cpu():
    return Backend("cpu")


@pytest.fixture(scope="session")
def emulated():
    backend = Backend("emulated")
    yield backend
    backend.device.close()


@pytest.fixture(scope="session")
def sass():
    return Backend("sass")


@pytest.fixture(scope="session")
def cuda():
    return Backend("cuda")


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    """Each device in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def cpu_server():
    with running("cpu") as server:
        yield server


@pytest.fixture(scope="session")
def emulated_server():
    with running("emulated") as server:
        yield server


@pytest.fixture(scope="session")
def cuda_server():
    cuda_device()  # Skips where there is none.
    with running("cuda") as server:
        yield server


@pytest.fixture
def client(cpu_server):
    with opwire.Client(cpu_server.address) as connected:
        yield connected


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def any_client(request):
    """A client of a server on each device in turn."""
    with opwire.Client(request.getfixturevalue(f"{request.param}_server").address) as connected:
        yield connected
