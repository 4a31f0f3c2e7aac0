import pytest

from tests.inference.raw_client import RawClient
from tests.support.servers import running


@pytest.fixture(scope="package")
def inference_server():
    with running(inference_listen="127.0.0.1:0") as server:
        yield server


@pytest.fixture
def raw(inference_server):
    with RawClient(inference_server) as client:
        yield client
