"""Does to one RPC, in the relay process, what the server orders."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from opwire_server._frontend.relay import notes
from opwire_server._frontend.relay.link import Link


class Orders:
    def __init__(self, link: Link, number: int, context: Any) -> None:
        self._link = link
        self._number = number
        self._context = context
        self._queue: asyncio.Queue[object] = asyncio.Queue()
        self._reply = b""
        self._stalled = False
        self._abort: notes.Abort | None = None
        self._transfer: asyncio.Timeout | None = None

    def add(self, order: object, message: memoryview) -> None:
        self._queue.put_nowait(order)
        if isinstance(order, notes.Reply):
            self._reply = bytes(message)  # gRPC takes nothing else.
        elif isinstance(order, notes.Abort):
            self._abort = order
            if self._transfer and not self._transfer.expired():
                self._transfer.reschedule(0)

    async def follow(self) -> notes.Abort | None:
        """Returns None once a reply has been written."""
        try:
            while self._abort is None:
                order = await self._queue.get()
                if isinstance(order, notes.Read):
                    await self._read(order.stall_seconds)
                elif isinstance(order, notes.Reply):
                    await self._write(order.stall_seconds)
                    if not self._stalled:
                        break
            return self._abort
        finally:
            self._reply = b""  # gRPC keeps the error of an abort, and so this object, in a cycle.

    async def _read(self, stall_seconds: float) -> None:
        async with self._until_abort():
            with self._reporting_stall(stall_seconds):
                request = await self._context.read()
            if isinstance(request, bytes):
                await self._link.send_message(self._number, notes.Request(), [request])
            else:
                self._link.send(self._number, notes.NoRequest())

    async def _write(self, stall_seconds: float | None) -> None:
        with self._reporting_stall(stall_seconds):
            # The headers go by themselves and are never interrupted. gRPC would send them again
            # with the error, which fails and leaves the client waiting.
            await self._context.send_initial_metadata(())
            async with self._until_abort():
                await self._context.write(self._reply)
                self._link.send(self._number, notes.Written())

    @contextlib.asynccontextmanager
    async def _until_abort(self) -> AsyncIterator[None]:
        """Leaves the block early if the server aborts the RPC."""
        try:
            async with asyncio.timeout(0 if self._abort else None) as self._transfer:
                yield
        except TimeoutError:
            pass
        finally:
            self._transfer = None

    @contextlib.contextmanager
    def _reporting_stall(self, seconds: float | None) -> Iterator[None]:
        """The timer is in this process, so that only the client's own time counts against it."""
        if seconds is None:
            yield
            return
        timer = asyncio.get_running_loop().call_later(seconds, self._report_stall)
        try:
            yield
        finally:
            timer.cancel()

    def _report_stall(self) -> None:
        self._stalled = True
        self._link.send(self._number, notes.Stalled())
