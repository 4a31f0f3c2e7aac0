"""The server's side of a relayed port: it starts the process, watches it, and runs the handlers."""

import asyncio
import contextlib
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping

import grpc
import numpy as np

from opwire_server._auth.tls import Certificates
from opwire_server._config.values import Address
from opwire_server._errors import StartError, cannot_listen
from opwire_server._frontend import ports
from opwire_server._frontend.relay import notes
from opwire_server._frontend.relay.context import RelayedContext
from opwire_server._frontend.relay.link import Link
from opwire_server._frontend.relay.notes import PORT
from opwire_server._frontend.rpc import Handler

_PROCESS = "opwire_server._frontend.relay.process"
_SPARE_SECONDS = 5.0  # Added to each time limit of the relay's.
_EXIT_SECONDS = 1.0
_MAX_LOGGED_BYTES = 8 << 10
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
        self._process: asyncio.subprocess.Process | None = None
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
            await self._close()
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
        await self._link.open(ours)
        # The relay must import this very code, wherever the host program found it.
        path = os.pathsep.join(map(str, sys.path))
        with theirs:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", _PROCESS),
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={"GRPC_VERBOSITY": "ERROR", **os.environ, "PYTHONPATH": path},
                start_new_session=True,  # So that Ctrl-C reaches the server alone.
            )
        assert self._process.stdout is not None
        self._logging = asyncio.create_task(_log_output(self._process.stdout))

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
        try:
            async with asyncio.timeout(self._silent_seconds):
                news = await self._news.get()
        except TimeoutError:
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
        await self._close()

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

    async def _close(self) -> int | None:
        """Ends the process and its RPCs, and returns its exit status. It can be called again."""
        self._link.close()
        while self._rpcs:
            _, (_, task) = self._rpcs.popitem()
            task.cancel()
        if self._process is None:
            return None
        try:
            return await asyncio.wait_for(self._process.wait(), _EXIT_SECONDS)
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
            return await self._process.wait()


async def _log_output(pipe: asyncio.StreamReader) -> None:
    """The relay writes only of faults. They join the log, which is JSON and never blocks."""
    while output := await pipe.read(_MAX_LOGGED_BYTES):
        _log.warning("the relay wrote: %s", output.decode(errors="replace").strip())


async def _handle(handler: Handler, context: RelayedContext) -> None:
    try:
        await handler(None, context)
    except Exception:
        _log.exception("a relayed RPC failed")
        await context.abort(grpc.StatusCode.INTERNAL, "the server failed; its log has the details")


def _untouched_memory(size: int) -> memoryview:
    """A bytearray would be filled with zeros, all at once."""
    return np.empty(size, np.uint8).data
