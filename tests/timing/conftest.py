import logging
import sys

import pytest

from opwire._transport.lanes import Lane
from tests.plugins import acme
from tests.support.servers import wait_until
from tests.timing.ways import SLOW_SECONDS, WAYS, learn_result_sizes, serving_every_way


@pytest.fixture(scope="package")
def server():
    with serving_every_way(slow_call=SLOW_SECONDS / 2) as started:
        yield started


@pytest.fixture(params=WAYS)
def way(request, monkeypatch, server):
    way = WAYS[request.param]
    if way.local and sys.platform != "linux":
        pytest.skip("memory is shared only on Linux")
    if way.method == "Execute":
        monkeypatch.setattr(Lane, "submit", lambda lane, call: False)
    learn_result_sizes(server, way.x)
    return way


@pytest.fixture
def logged(caplog):
    """Waits for the first call's line that has some fields."""
    caplog.set_level(logging.INFO, "opwire.calls")

    def find(wanted):
        lines = (record.fields for record in caplog.records if record.name == "opwire.calls")
        return next((line for line in lines if wanted.items() <= line.items()), None)

    return lambda **wanted: wait_until(lambda: find(wanted))


@pytest.fixture(autouse=True)
def slow_plugin_takes_its_time():
    acme.started.clear()
    acme.let_go.clear()
