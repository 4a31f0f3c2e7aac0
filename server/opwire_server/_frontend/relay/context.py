"""One RPC of the relay process, as a handler in the server sees it."""

import asyncio
import time
from typing import Any, NoReturn

import grpc

from opwire_server._frontend.relay import notes
from opwire_server._frontend.relay.link import Link


class RelayedContext:
    """Has the methods of gRPC's context that `Rpcs` uses, and one read and one reply.

    As with gRPC, the handler's task is cancelled when the RPC ends.
    """

    def __init__(self, link: Link, number: int, opened: notes.Opened) -> None:
        self._link = link
        self._number = number
        self._opened = opened
        self.answers: asyncio.Queue[tuple[object, memoryview]] = asyncio.Queue()

    def invocation_metadata(self) -> notes.Metadata:
        return self._opened.metadata

    def peer(self) -> str:
        return self._opened.peer

    def auth_context(self) -> dict[str, Any]:
        return self._opened.auth_context

    def time_remaining(self) -> float | None:
        deadline = self._opened.deadline
        return None if deadline is None else max(0.0, deadline - time.monotonic())

    async def read(self, stall_seconds: float) -> memoryview | None:
        """Returns the request, if one came. Raises TimeoutError."""
        self._link.send(self._number, notes.Read(stall_seconds))
        answer, request = await self._answer()
        return request.toreadonly() if isinstance(answer, notes.Request) else None

    async def reply(
        self, parts: list[bytes | memoryview], stall_seconds: float | None = None
    ) -> None:
        """Ends the RPC with the message that has these parts. Raises TimeoutError.

        It empties `parts`, so that only the relay holds a reply that waits for its client.
        """
        try:
            await self._link.send_message(self._number, notes.Reply(stall_seconds), parts)
        finally:
            parts.clear()
        await self._answer()

    async def abort(
        self, code: grpc.StatusCode, details: str, trailers: notes.Metadata
    ) -> NoReturn:
        """Lasts until the client has taken the error or gone, as it does with gRPC."""
        self._link.send(self._number, notes.Abort(code, details, trailers))
        while True:
            await self.answers.get()  # Drops what an interrupted read still brings.

    async def _answer(self) -> tuple[object, memoryview]:
        answer, message = await self.answers.get()
        if isinstance(answer, notes.Stalled):
            raise TimeoutError
        return answer, message
