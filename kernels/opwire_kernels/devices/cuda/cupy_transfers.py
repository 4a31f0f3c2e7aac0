"""Copies between the host and the device, through rings of pinned memory.

CUDA copies in the background only to or from pinned memory. Each copy takes the next stretch of a
ring buffer, and the host waits only if an earlier copy is still using that stretch.
"""

from __future__ import annotations

import collections
import ctypes
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from opwire_kernels.devices.cuda.cupy_context import Context
from opwire_kernels.devices.cuda.cupy_streams import Event, Stream
from opwire_kernels.tensors import Array, round_up

# isort: split
from cupy.cuda import runtime

PIECE_BYTES = 2 << 20  # The most that one copy moves.
_ALIGNMENT = 256

Piece: TypeAlias = tuple[int, int]  # A device address, and a size.
_User = TypeVar("_User")


class _Ring(ABC, Generic[_User]):
    """A ring buffer. A position counts all bytes so far; `position % size` is where it lies."""

    def __init__(self, stream: Stream, size: int) -> None:
        self.stream = stream
        self._size = size
        self._address: int = runtime.hostAlloc(size, 0)
        self._bytes = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(self._address))
        self._lock = threading.Lock()
        self._users: collections.deque[tuple[int, _User]] = collections.deque()  # With positions.
        self._head = 0

    @abstractmethod
    def _is_done(self, user: _User) -> bool: ...

    @abstractmethod
    def _evict(self, user: _User) -> None:
        """Makes it safe to overwrite its stretch."""

    def close(self) -> None:
        runtime.freeHost(self._address)

    def _next_position(self, size: int) -> int:
        while self._users and self._is_done(self._users[0][1]):
            self._users.popleft()
        fits = self._users and self._head % self._size + size <= self._size
        return self._head if fits else round_up(self._head, self._size)

    def _is_free(self, position: int, size: int) -> bool:
        return not self._users or position + size <= self._users[0][0] + self._size

    def _take(self, position: int, size: int) -> tuple[int, Array]:
        """The stretch's address and bytes. The caller then lists its user."""
        while not self._is_free(position, size):
            self._evict(self._users[0][1])
            self._users.popleft()
        self._head = round_up(position + size, _ALIGNMENT)
        start = position % self._size
        return self._address + start, self._bytes[start : start + size]


class Sender(_Ring[Event]):
    """To the device. Call it inside the `Context`."""

    last_sent: Event | None = None

    def send(self, address: int, data: memoryview) -> None:
        source = np.frombuffer(data, np.uint8)
        for start in range(0, source.size, PIECE_BYTES):
            piece = source[start : start + PIECE_BYTES]
            with self._lock:
                position = self._next_position(piece.size)
                pinned, stretch = self._take(position, piece.size)
                stretch[:] = piece
                direction, stream = runtime.memcpyHostToDevice, self.stream.ptr
                runtime.memcpyAsync(address + start, pinned, piece.size, direction, stream)
                self.last_sent = self.stream.record()
                self._users.append((position, self.last_sent))

    def _is_done(self, user: Event) -> bool:
        return user.has_passed()

    def _evict(self, user: Event) -> None:
        user.wait()


class Parcel:
    """Bytes on their way to the host. Its stretch of the ring is free once nobody refers to it."""

    arrival: Event
    data: memoryview  # Once it is unloaded.

    def __init__(self, stretch: Array) -> None:
        self.stretch: Array | None = stretch

    def unload(self) -> None:
        """Moves the bytes out of the ring, if they are still there."""
        if self.stretch is not None:
            self.arrival.wait()
            self.data, self.stretch = self.stretch.copy().data, None


class Receiver(_Ring["weakref.ref[Parcel]"]):
    """From the device. Call it inside the `Context`."""

    def __init__(self, stream: Stream, size: int) -> None:
        super().__init__(stream, size)
        self.sharers: weakref.WeakSet[Download] = weakref.WeakSet()  # The long downloads under way.

    @property
    def share(self) -> int:
        """How many bytes one download may read ahead."""
        return max(self._size // max(len(self.sharers), 1), PIECE_BYTES)

    def make_room(self, size: int) -> None:
        """Unloads the parcels in the next `size` bytes. Their owners find them in host memory."""
        with self._lock:
            end = self._next_position(size=0) + size - self._size
            parcels = [user() for position, user in self._users if position < end]
        for parcel in filter(None, parcels):
            self.collect(parcel)

    def fetch(self, piece: Piece) -> Parcel:
        with self._lock:
            parcel = self._queue(self._next_position(piece[1]), piece)
            parcel.arrival = self.stream.record()
        return parcel

    def fetch_ahead(self, pieces: collections.deque[Piece]) -> list[Parcel]:
        """Starts to copy as many pieces as fit the ring and `share`. One event covers them all."""
        parcels = []
        with self._lock:
            allowed = self.share
            while pieces and pieces[0][1] <= allowed:
                allowed -= pieces[0][1]
                position = self._next_position(pieces[0][1])
                if not self._is_free(position, pieces[0][1]):
                    break
                parcels.append(self._queue(position, pieces.popleft()))
            arrival = self.stream.record()
            for parcel in parcels:
                parcel.arrival = arrival
        return parcels

    def collect(self, parcel: Parcel) -> memoryview:
        parcel.arrival.wait()  # Without the lock, so that others can queue meanwhile.
        with self._lock:
            parcel.unload()
        return parcel.data

    def _queue(self, position: int, piece: Piece) -> Parcel:
        address, size = piece
        pinned, stretch = self._take(position, size)
        runtime.memcpyAsync(pinned, address, size, runtime.memcpyDeviceToHost, self.stream.ptr)
        parcel = Parcel(stretch)
        self._users.append((position, weakref.ref(parcel)))
        return parcel

    def _is_done(self, user: weakref.ref[Parcel]) -> bool:
        # An abandoned copy may still be queued. That is safe: the stream runs copies in order.
        parcel = user()
        return parcel is None or parcel.stretch is None

    def _evict(self, user: weakref.ref[Parcel]) -> None:
        if parcel := user():
            parcel.unload()


class Download(Iterator[memoryview]):
    """Reads ahead of its consumer, in batches. Make it inside the `Context`; that never waits.

    Long downloads share the ring equally. When one needs room, unread bytes of others move from the
    ring to ordinary host memory. So a slow reader blocks nobody, and nothing is fetched twice.
    """

    def __init__(
        self, context: Context, receiver: Receiver, pieces: Sequence[Piece], owners: object
    ) -> None:
        """`owners` keeps the memory of the pieces alive."""
        self._context = context
        self._receiver = receiver
        self._owners = owners
        self._unasked = collections.deque(pieces)
        self._unread_bytes = sum(size for _, size in pieces)
        if self._unread_bytes > PIECE_BYTES:
            receiver.sharers.add(self)
        self._ahead = collections.deque(receiver.fetch_ahead(self._unasked))
        self.first_arrival = self._ahead[0].arrival if self._ahead else None

    def __next__(self) -> memoryview:
        receiver = self._receiver
        with self._context:
            if self._unasked and not self._ahead:
                receiver.make_room(min(receiver.share, self._unread_bytes))
                batch = receiver.fetch_ahead(self._unasked)  # Empty if others took the room.
                self._ahead += batch or [receiver.fetch(self._unasked.popleft())]
            if not self._ahead:
                raise StopIteration
            chunk = receiver.collect(self._ahead.popleft())
        self._unread_bytes -= len(chunk)
        if not self._unread_bytes:
            receiver.sharers.discard(self)
        return chunk
