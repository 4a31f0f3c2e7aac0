"""The opwire server. `embedded` is its only public name; the rest is `opwire-server`."""

import contextlib
from collections.abc import Iterator
from typing import Any

from opwire_server._extra import naming_the_extra

__all__ = ["embedded"]


@contextlib.contextmanager
def embedded(**settings: Any) -> Iterator[str]:
    """Runs a server on a thread, and yields its address once it is ready.

    The settings are the flags of `opwire-server`, with underscores. `listen` defaults to a free
    port on loopback.
    """
    with naming_the_extra():
        from opwire_server._config.settings import read_settings
        from opwire_server._embedded import serving
        from opwire_server._server import Server

    checked = read_settings(**{"listen": "127.0.0.1:0", **settings})
    with serving(lambda: Server(checked)) as server:
        yield str(server.addresses["listen"])
