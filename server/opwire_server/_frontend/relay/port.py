"""The server's side of a relayed port: it runs the handlers, and watches the relay."""

import asyncio
import logging
import socket
from collections.abc import Callable, Mapping

import numpy as np

from opwire_server._auth.tls import Certificates
from opwire_server._config.values import Address
from opwire_server._errors import StartError, cannot_listen
from opwire_server._frontend import ports
from opwire_server._frontend.relay import notes
from opwire_server._frontend.relay.child import Child
from opwire_server._frontend.relay.context import RelayedContext
from opwire_server._frontend.relay.link import Link
from opwire_server._frontend.relay.notes import PORT
from opwire_server._frontend.rpc import Handler

_SPARE_SECONDS = 5.0  # Added to each time limit of the relay's.
_log = logging.getLogger("opwire.server")


class _BrokenRelayError(Exception):
    pass


class RelayedPort:
    def __init__(
        self,
        service: str,
        handlers: Mapping[str, Handler],
        max_message_bytes: int,
        *,
        hang_limit: float,
        on_failure: Callable[[str], None],
    ) -> None:
        """`on_failure` is told if the process ends, or is silent for `hang_limit`."""
        self._service = service
        self._handlers = handlers
        self._max_message_bytes = max_message_bytes
        self._silent_seconds = hang_limit + _SPARE_SECONDS
        self._on_failure = on_failure
        self._rpcs: dict[int, tuple[RelayedContext, asyncio.Task[None]]] = {}
        self._news: asyncio.Queue[object] = asyncio.Queue()  # Of the port. None if the link closed.
        self._link = Link(_untouched_memory, self._on_note, lambda: self._news.put_nowait(None))
        self._stopping = False

    async def start(
        self, address: Address, flag: str, certificates: Certificates | None
    ) -> Address:
        """Returns the address with the port that was chosen. Raises StartError."""
        ports.check_free(address, flag)
        try:
            await self._spawn()
            answer = await self._listen(address, certificates)
        except (OSError, _BrokenRelayError) as error:
            raise StartError(f"cannot start the process for {flag}: {error}") from error
        if isinstance(answer, notes.CannotListen):
            await self._close()
            raise cannot_listen(address, flag, answer.why)
        assert isinstance(answer, notes.Listening)
        self._watching = asyncio.create_task(self._watch())
        return Address(address.host, answer.port)

    async def stop(self, grace_seconds: float) -> None:
        """Like gRPC's: refuses new RPCs, and cancels those that outlast the grace."""
        self._stopping = True
        self._link.send(PORT, notes.Stop(grace_seconds))
        await asyncio.wait([self._watching], timeout=grace_seconds + _SPARE_SECONDS)
        self._watching.cancel()
        await self._close()

    async def _spawn(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                self._child = Child(theirs)
            except OSError:
                ours.close()
                raise
        await self._link.open(ours)

    async def _listen(self, address: Address, certificates: Certificates | None) -> object:
        pems = None
        if certificates:
            loop = asyncio.get_running_loop()
            certificates.files.on_reload = lambda latest: loop.call_soon_threadsafe(
                self._link.send, PORT, latest
            )
            pems = certificates.files.value
        arguments = ports.server_arguments(self._max_message_bytes)
        methods = list(self._handlers)
        self._link.send(PORT, notes.Listen(str(address), pems, arguments, self._service, methods))
        return await self._next_news()

    async def _next_news(self) -> object:
        """Raises, once the process has gone, if it has ended or hangs."""
        try:
            async with asyncio.timeout(self._silent_seconds):
                news = await self._news.get()
        except TimeoutError:
            await self._close()
            why = f"the relay has been silent for {self._silent_seconds:g} s (--hang-limit)"
            raise _BrokenRelayError(why) from None
        if news is None:
            raise _BrokenRelayError(f"the relay has ended with status {await self._close()}")
        return news

    async def _watch(self) -> None:
        try:
            while True:
                await self._next_news()
        except Exception as error:
            if not self._stopping:
                self._on_failure(str(error))

    def _on_note(self, number: int, note: object, message: memoryview) -> None:
        if number == PORT:
            self._news.put_nowait(note)
        elif isinstance(note, notes.Opened):
            context = RelayedContext(self._link, number, note)
            task = asyncio.create_task(_handle(self._handlers[note.method], context))
            self._rpcs[number] = context, task
        elif isinstance(note, notes.Ended):
            _, task = self._rpcs.pop(number)
            task.cancel()
        else:
            context, _ = self._rpcs[number]
            context.answers.put_nowait((note, message))

    async def _close(self) -> int:
        """Ends the process and its RPCs, and returns its exit status. It can be called again."""
        self._link.close()
        while self._rpcs:
            _, (_, task) = self._rpcs.popitem()
            task.cancel()
        return await self._child.end()


async def _handle(handler: Handler, context: RelayedContext) -> None:
    try:
        await handler(None, context)
    except Exception:
        _log.exception("a relayed RPC failed")
        await context.abort(*notes.INTERNAL_ERROR)


def _untouched_memory(size: int) -> memoryview:
    """A bytearray would be filled with zeros, all at once."""
    return np.empty(size, np.uint8).data
