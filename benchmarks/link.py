"""A slow link on loopback: `python -m benchmarks.link ADDRESS BYTES_PER_SECOND DELAY`.

It relays TCP connections to the address. Each direction has that rate and that delay in seconds,
and all connections share them.
"""

import contextlib
import queue
import socket
import sys
import threading
import time
from typing import TypeAlias

from benchmarks import loopback

_PIECE_BYTES = 128 << 10
_BUFFER_SECONDS = 0.01  # How far a sender may run ahead of the link, as into a router's queue.

_InFlight: TypeAlias = queue.SimpleQueue[tuple[float, bytes]]


class Direction:
    def __init__(self, rate: float, delay: float) -> None:
        self._rate, self._delay = rate, delay
        self._free_at = 0.0
        self._lock = threading.Lock()

    def book(self, size: int, now: float) -> float:
        """When the last of these bytes will arrive."""
        with self._lock:
            self._free_at = max(self._free_at, now) + size / self._rate
            return self._free_at + self._delay

    def relay(self, source: socket.socket, target: socket.socket) -> None:
        in_flight: _InFlight = queue.SimpleQueue()
        loopback.in_background(_deliver, in_flight, target)
        with contextlib.suppress(OSError):
            while piece := source.recv(_PIECE_BYTES):
                arrival = self.book(len(piece), time.monotonic())
                in_flight.put((arrival, piece))
                _sleep_until(arrival - self._delay - _BUFFER_SECONDS)
        in_flight.put((0, b""))


def _deliver(in_flight: _InFlight, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        for arrival, piece in iter(in_flight.get, (0, b"")):
            _sleep_until(arrival)
            target.sendall(piece)
        target.shutdown(socket.SHUT_WR)


def _sleep_until(moment: float) -> None:
    if (seconds := moment - time.monotonic()) > 0:
        time.sleep(seconds)


def main(address: str, rate: str, delay: str) -> None:
    up, down = (Direction(float(rate), float(delay)) for _ in range(2))

    def handle(client: socket.socket) -> None:
        server = loopback.connect(address)
        loopback.in_background(down.relay, server, client)
        up.relay(client, server)

    loopback.serve(handle)


if __name__ == "__main__":
    main(*sys.argv[1:])
