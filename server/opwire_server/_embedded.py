"""A server inside the caller's process."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from opwire_server._server import Server
from opwire_server._settings import read_settings


@contextlib.contextmanager
def embedded(**settings: Any) -> Iterator[str]:
    """Runs a server on a thread, and yields its address once it is ready.

    The settings are the flags of `opwire-server`, with underscores. `listen` defaults to a free
    port on loopback.
    """
    checked = read_settings(**{"listen": "127.0.0.1:0", **settings})
    with serving(lambda: Server(checked)) as server:
        yield str(server.addresses["listen"])


@contextlib.contextmanager
def serving(create: Callable[[], Server]) -> Iterator[Server]:
    ready: Future[Server] = Future()
    leave: Future[None] = Future()

    async def serve() -> None:
        try:
            server = create()
            asyncio.wrap_future(leave).add_done_callback(lambda _: server.stop())
            await server.serve(lambda: ready.set_result(server))
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)

    thread = threading.Thread(
        target=lambda: asyncio.run(serve()), name="opwire-server", daemon=True
    )
    thread.start()
    try:
        yield ready.result()
    finally:
        leave.set_result(None)
        thread.join()
