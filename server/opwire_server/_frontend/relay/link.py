"""Carries notes, and the messages that come with them, over one end of a pair of sockets.

A message goes ahead of its note in pieces, and the frames of other RPCs may come between those.
Notes are pickled: both ends are our own code, and a client's text is only a value in them.
"""

import asyncio
import pickle
import socket
import struct
from collections.abc import Callable, Iterator, Sequence

# A frame is the RPC's number, the sizes of a whole message, of a piece of it and of a note, and
# then that piece and that note. One with a note, or with nothing at all, ends the message.
_HEADER = struct.Struct("<QQII")
_PIECE_BYTES = 1 << 20
_JOINED_BYTES = 64 << 10  # Up to this size, one write is quicker than several.
_NO_MESSAGE = memoryview(b"")


class Link(asyncio.BufferedProtocol):
    def __init__(
        self,
        allocate: Callable[[int], memoryview],
        on_note: Callable[[int, object, memoryview], None],
        on_close: Callable[[], object],
    ) -> None:
        """`on_note` gets an RPC's number, a note, and its message, in memory from `allocate`."""
        self._allocate = allocate
        self._on_note = on_note
        self._on_close = on_close
        self._arriving: dict[int, tuple[memoryview, int]] = {}  # Messages, and how much has come.
        self._spaces = self._read_frames()
        self._space = next(self._spaces)
        self._has_room = asyncio.Event()
        self._has_room.set()

    async def open(self, end: socket.socket) -> None:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _PIECE_BYTES)
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self, end)

    def close(self) -> None:
        self._transport.abort()

    def send(self, rpc: int, note: object) -> None:
        """Never waits. Once the link has closed, it does nothing."""
        self._send_frame(rpc, 0, b"", pickle.dumps(note))

    async def send_message(
        self, rpc: int, note: object, parts: Sequence[bytes | memoryview]
    ) -> None:
        """Gives other tasks a turn after each piece."""
        size = sum(map(len, parts))
        if size <= _JOINED_BYTES:
            self._send_frame(rpc, size, b"".join(parts), pickle.dumps(note))
            return
        try:
            for part in parts:
                for start in range(0, len(part), _PIECE_BYTES):
                    await self.wait_for_room()
                    self._send_frame(rpc, size, memoryview(part)[start : start + _PIECE_BYTES], b"")
                    await asyncio.sleep(0)
        except asyncio.CancelledError:
            self._send_frame(rpc, 0, b"", b"")
            raise
        self.send(rpc, note)

    async def wait_for_room(self) -> None:
        while not self._has_room.is_set():  # Another waiter may have filled it again.
            await self._has_room.wait()

    def _send_frame(self, rpc: int, size: int, piece: bytes | memoryview, note: bytes) -> None:
        frame = [_HEADER.pack(rpc, size, len(piece), len(note)), piece, note]
        for data in [b"".join(frame)] if len(piece) <= _JOINED_BYTES else frame:
            if not self._transport.is_closing():
                self._transport.write(data)

    def _read_frames(self) -> Iterator[memoryview]:
        """Yields the memory that the next bytes go into, and is resumed once that is full."""
        header = memoryview(bytearray(_HEADER.size))
        while True:
            yield header
            yield from self._read_frame(*_HEADER.unpack(header))

    def _read_frame(
        self, rpc: int, size: int, piece_size: int, note_size: int
    ) -> Iterator[memoryview]:
        message, filled = self._arriving.pop(rpc, (_NO_MESSAGE, 0))
        if piece_size:
            if not filled:
                message = self._allocate(size)
            yield message[filled : filled + piece_size]
        if note_size:
            note = bytearray(note_size)
            yield memoryview(note)
            self._on_note(rpc, pickle.loads(note), message)
        elif piece_size:
            self._arriving[rpc] = message, filled + piece_size

    # asyncio calls the rest.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._space

    def buffer_updated(self, nbytes: int) -> None:
        self._space = self._space[nbytes:] or next(self._spaces)

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._has_room.set()
        self._on_close()
