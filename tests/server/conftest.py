import pytest

from tests.support.wire import raw_client


@pytest.fixture
def raw(cpu_server):
    with raw_client(cpu_server.address) as client:
        yield client
