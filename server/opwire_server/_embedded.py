"""A server inside the caller's process."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from opwire_server import _loop
from opwire_server._server import Server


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

    thread = threading.Thread(target=lambda: _loop.run(serve()), name="opwire-server", daemon=True)
    thread.start()
    try:
        yield ready.result()
    finally:
        leave.set_result(None)
        thread.join()
