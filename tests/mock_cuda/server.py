"""`opwire-server` on the mock, where a kernel with more than one block breaks the device.

With --embedded it is served from a thread, and the interpreter then exits in the usual way.
"""

import sys

from opwire_server._cli import main
from opwire_server._server import Server
from tests.mock_cuda.card import GPU
from tests.mock_cuda.installation import installed
from tests.support.servers import running, skip_check, wait_until
from tests.tenancy.wire import MIB, Wire, grow, outcome

with installed() as card:

    def break_on_large_launches(symbol, blocks):
        if blocks > 1:
            card.enqueue(next(iter(card.streams.queues)), lambda: card.memory.view(0, 1))
        return 0

    card.kernel_seconds = break_on_large_launches
    if sys.argv[1:] != ["--embedded"]:
        main(create=lambda settings: Server(settings, check=skip_check))
    with running(f"cuda:{GPU}") as server, Wire(server) as wire:
        print(*(outcome(wire.future("Execute", grow(size))) for size in (10, MIB)))
        wait_until(lambda: server.fault)
