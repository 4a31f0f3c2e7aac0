"""`opwire-server` on a `FaultyGpu`. With ENDLESS_CHECK set, it never gets past start-up."""

import os

from opwire_server._cli import main
from opwire_server._server import Server
from tests.support.servers import skip_check
from tests.tenancy.devices import FaultyGpu


def endless_check(engine):
    engine.device.recover.wait()


check = endless_check if os.environ.get("ENDLESS_CHECK") else skip_check
main(create=lambda settings: Server(settings, FaultyGpu(), check))
