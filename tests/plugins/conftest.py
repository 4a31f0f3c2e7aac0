import pytest

import opwire
from tests.plugins import acme
from tests.support.servers import running
from tests.tenancy.conftest import lab, no_ambient_token  # noqa: F401 - fixtures


@pytest.fixture(scope="package")
def acme_server():
    with running(plugins=acme.__name__, inference_listen="127.0.0.1:0") as server:
        yield server


@pytest.fixture
def gpu(acme_server):
    with opwire.Client(acme_server.address) as client:
        yield client


@pytest.fixture(autouse=True)
def slow_plugin():
    acme.started.clear()
    acme.let_go.clear()
    yield
    acme.let_go.set()
