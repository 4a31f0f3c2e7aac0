import sys

import pytest

from tests.support.sockets import socket_path
from tests.tenancy.conftest import lab, no_ambient_token  # noqa: F401 - fixtures

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


@pytest.fixture
def path():
    with socket_path() as chosen:
        yield chosen


@pytest.fixture
def start(path, lab):  # noqa: F811
    """Starts the lab's server, and has its clients come through the local socket."""

    def start(**settings):
        lab.start(local_socket=path, **settings)
        lab.tcp_address, lab.server.address = lab.server.address, f"unix:{path}"
        lab.host_memory = lab.server.pipeline.host_memory
        return lab

    return start
