import json

import pytest

from opwire import _cli
from tests.support.servers import wait_until
from tests.tenancy.conftest import lab, no_ambient_token  # noqa: F401 - fixtures
from tests.tenancy.team import token


class Shell:
    """Runs the `opwire` command in this process, with some tenant's token."""

    def __init__(self, lab, capsys, monkeypatch):  # noqa: F811
        self._lab, self._capsys, self._monkeypatch = lab, capsys, monkeypatch
        self.address = None  # Then it is the lab's.

    def run(self, tenant, *arguments):
        """Returns (the exit status, standard output, standard error)."""
        self._monkeypatch.setenv("OPWIRE_TOKEN", token(tenant) if tenant else "")
        status = _cli.main([*arguments, self.address or self._lab.server.address])
        return status, *self._capsys.readouterr()

    def text(self, tenant, *arguments):
        status, printed, complaint = self.run(tenant, *arguments)
        assert (status, complaint) == (0, "")
        return printed

    def json(self, tenant, *arguments):
        return json.loads(self.text(tenant, *arguments, "--json"))

    def error(self, tenant, *arguments):
        status, printed, complaint = self.run(tenant, *arguments)
        assert (status, printed) == (1, "")
        return complaint

    def tenants(self, tenant):
        return {row["tenant"]: row for row in self.json(tenant, "tenants")}

    def find_call(self, tenant, /, **fields):
        """Waits until `opwire calls` shows a call with these fields."""

        def found():
            calls = self.json(tenant, "calls")
            return next((call for call in calls if fields.items() <= call.items()), None)

        return wait_until(found)


@pytest.fixture
def shell(lab, capsys, monkeypatch):  # noqa: F811
    return Shell(lab, capsys, monkeypatch)


@pytest.fixture
def start(lab):  # noqa: F811
    """Starts the lab's server, on which bob is the admin."""
    return lambda **settings: lab.start(bob="admin = true", **settings)
