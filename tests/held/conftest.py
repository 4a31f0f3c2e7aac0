import pytest

from opwire_server._frontend import rpc
from tests.held.streams import SlowCalls
from tests.tenancy.conftest import lab, no_ambient_token  # noqa: F401 - fixtures


@pytest.fixture
def ended(monkeypatch):
    """The calls that brought a program and have ended, as the log gets them."""
    calls = []

    def note(batch):
        calls.extend(call for call in batch if call.method.startswith("Execute"))

    monkeypatch.setattr(rpc, "log_calls", note)
    return calls


@pytest.fixture
def slow(lab):  # noqa: F811
    """Starts the lab's server."""
    lab.start()
    calls = SlowCalls(lab.server)
    yield calls
    calls.finish.set()
