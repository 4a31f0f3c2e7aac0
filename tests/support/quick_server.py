"""`opwire-server` without the check at start-up. Kernels then load at their first use."""

from opwire_server._cli import main
from opwire_server._server import Server
from tests.support.servers import skip_check

main(create=lambda settings: Server(settings, check=skip_check))
