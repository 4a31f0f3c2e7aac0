"""The relay process. Its standard input is its end of the link, and it exits when that closes."""

import asyncio
import functools
import itertools
import os
import socket
import sys
import time
import traceback
from typing import Any, NoReturn

import grpc

from opwire_server import _allocator, _loop
from opwire_server._auth.credentials import Pems, server_credentials
from opwire_server._frontend.relay import notes
from opwire_server._frontend.relay.link import Link
from opwire_server._frontend.relay.notes import PORT
from opwire_server._frontend.relay.orders import Orders

_IDLE_BEATS = 5  # With no request for this long, freed memory goes back to the system.
_CLIENT_HAS_GONE = grpc.aio.InternalError, asyncio.InvalidStateError


class _Relay:
    def __init__(self) -> None:
        # Without the server it exits at once, since the next server will need the port.
        self._link = Link(lambda size: memoryview(bytearray(size)), self._on_note, _exit)
        self._port_orders: asyncio.Queue[object] = asyncio.Queue()
        self._pems: Pems | None = None  # Those that came after the first.
        self._numbers = itertools.count(PORT + 1)
        self._rpcs: dict[int, Orders] = {}
        self._idle_beats = 0

    async def run(self) -> None:
        await self._link.open(socket.socket(fileno=sys.stdin.fileno()))
        listen = await self._port_orders.get()
        assert isinstance(listen, notes.Listen)
        server = self._new_server(listen)
        self._link.send(PORT, await self._start(server, listen.address, listen.pems))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._beat())
            stop = await self._port_orders.get()
            assert isinstance(stop, notes.Stop)
            await server.stop(stop.grace_seconds)
            _exit()

    def _on_note(self, number: int, order: object, message: memoryview) -> None:
        if isinstance(order, Pems):
            self._pems = order
        elif number == PORT:
            self._port_orders.put_nowait(order)
        elif orders := self._rpcs.get(number):
            orders.add(order, message)
            if isinstance(order, notes.Read):
                self._idle_beats = 0

    def _new_server(self, listen: notes.Listen) -> grpc.aio.Server:
        server = grpc.aio.server(**listen.server_arguments)
        # Unary methods are served as streams, which look the same on the wire. gRPC would otherwise
        # read each request, however large, before the server has asked for it.
        streams: dict[str, Any] = {
            name: grpc.stream_stream_rpc_method_handler(functools.partial(self._relay, name))
            for name in listen.methods
        }
        handler = grpc.method_handlers_generic_handler(listen.service, streams)
        server.add_generic_rpc_handlers([handler])
        return server

    async def _start(
        self, server: grpc.aio.Server, address: str, pems: Pems | None
    ) -> notes.Listening | notes.CannotListen:
        try:
            if pems is None:
                port = server.add_insecure_port(address)
            else:
                credentials = server_credentials(lambda: self._pems or pems)
                port = server.add_secure_port(address, credentials)
        except RuntimeError as error:
            return notes.CannotListen(str(error))
        await server.start()
        return notes.Listening(port)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(notes.BEAT_SECONDS)
            await self._link.wait_for_room()
            self._link.send(PORT, notes.Beat())
            self._idle_beats += 1
            if self._idle_beats % _IDLE_BEATS == 0:
                _allocator.return_freed_memory()

    async def _relay(self, method: str, unused_iterator: Any, context: Any) -> None:
        await self._link.wait_for_room()  # Or notes would pile up while the server is stuck.
        try:
            if abort := await _outcome(self._open(method, context)):
                await context.abort(abort.code, abort.details, abort.trailers)
        except _CLIENT_HAS_GONE as error:
            raise asyncio.CancelledError from error

    def _open(self, method: str, context: Any) -> Orders:
        remaining = context.time_remaining()
        opened = notes.Opened(
            method,
            [(key, value) for key, value in context.invocation_metadata() or ()],
            context.peer(),
            context.auth_context(),
            None if remaining is None else time.monotonic() + remaining,
        )
        number, task = next(self._numbers), asyncio.current_task()
        assert task is not None
        task.add_done_callback(lambda _: self._end(number))
        self._rpcs[number] = Orders(self._link, number, context)
        self._link.send(number, opened)
        return self._rpcs[number]

    def _end(self, number: int) -> None:
        del self._rpcs[number]
        self._link.send(number, notes.Ended())


async def _outcome(orders: Orders) -> notes.Abort | None:
    try:
        return await orders.follow()
    except _CLIENT_HAS_GONE:
        raise
    except Exception:
        traceback.print_exc()  # The server logs it. gRPC would tell only the client.
        return notes.INTERNAL_ERROR


def _exit() -> NoReturn:
    os._exit(0)


if __name__ == "__main__":
    _allocator.reuse_freed_memory(arenas=1)  # glibc trims only its first arena in full.
    _loop.run(_Relay().run())
