import contextlib

import pytest

import opwire
from tests.cluster.fleet import Awaited


@pytest.fixture(autouse=True)
def no_http_proxy(monkeypatch):
    """The names here lead to loopback, but a client cannot know that."""
    monkeypatch.setenv("no_grpc_proxy", "opwire.test,127.0.0.0/8")


@pytest.fixture(params=[opwire.Client, Awaited], ids=["blocking", "async"])
def connect(request):
    """Opens clients of each kind in turn."""
    with contextlib.ExitStack() as clients:
        yield lambda *arguments, **options: clients.enter_context(
            contextlib.closing(request.param(*arguments, **options))
        )
