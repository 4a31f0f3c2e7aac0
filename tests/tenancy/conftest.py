import contextlib
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.servers import running, wait_until
from tests.tenancy.devices import Turnstile, WatchedCpu
from tests.tenancy.team import connect, replace_file, tenants_file
from tests.tenancy.wire import Wire


class Lab:
    """A server with the tenants ann, bob and cat, and whatever a test connects to it."""

    def __init__(self, stack, folder):
        self._stack = stack
        self.file = folder / "tenants.toml"
        self.pool = stack.enter_context(ThreadPoolExecutor(16))

    def start(self, *, ann="", bob="", device=None, **settings):
        replace_file(self.file, tenants_file(ann=ann, bob=bob, cat=""))
        self.device = device or WatchedCpu()
        self.server = self._stack.enter_context(running(self.device, tenants=self.file, **settings))
        self.ledger = self.server.pipeline.ledger

    def close(self):
        self._stack.close()

    def client(self, name, **options):
        return self._stack.enter_context(connect(self.server, name, **options))

    def wire(self, name=None):
        return self._stack.enter_context(Wire(self.server, name))

    def turnstile(self):
        turnstile = Turnstile(self.server)
        self._stack.callback(turnstile.open.set)
        return turnstile

    def wait_for(self, name, **expected):
        """Until a tenant's account has these values."""

        def reached():
            account = self.ledger.accounts.get(name)
            return all(getattr(account, field, 0) == value for field, value in expected.items())

        wait_until(reached)

    def assert_nothing_held(self):
        for name in ("ann", "bob", "cat"):
            self.wait_for(name, calls=0, running=0, waiting=0, used=0, host_reserved=0, buffered=0)
        assert (
            self.ledger.remote_bytes,
            self.ledger.reserved,
            self.server.pipeline.host_memory.reserved,
        ) == (0, 0, 0)
        wait_until(lambda: not self.device.live_tensors)


@pytest.fixture
def lab(tmp_path):
    """The garbage collector is off, so that memory which only it would free counts as leaked."""
    gc.disable()
    try:
        with contextlib.ExitStack() as stack:
            yield Lab(stack, tmp_path)
    finally:
        gc.enable()


@pytest.fixture(autouse=True)
def no_ambient_token(monkeypatch):
    monkeypatch.delenv("OPWIRE_TOKEN", raising=False)
