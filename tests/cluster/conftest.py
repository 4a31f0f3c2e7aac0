import asyncio
import contextlib
import inspect

import pytest

import opwire


@pytest.fixture(autouse=True)
def no_http_proxy(monkeypatch):
    """The names here lead to loopback, but a client cannot know that."""
    monkeypatch.setenv("no_grpc_proxy", "opwire.test,127.0.0.0/8")


class Awaited:
    """An AsyncClient that runs each call to its end, so that one test serves both clients."""

    def __init__(self, *arguments, **options):
        self._client = opwire.AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return asyncio.run(result) if inspect.iscoroutine(result) else result

        return call


@pytest.fixture(params=[opwire.Client, Awaited], ids=["blocking", "async"])
def connect(request):
    """Opens clients of each kind in turn."""
    with contextlib.ExitStack() as clients:
        yield lambda *arguments, **options: clients.enter_context(
            contextlib.closing(request.param(*arguments, **options))
        )
