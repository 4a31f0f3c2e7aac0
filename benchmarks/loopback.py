"""What the small servers of the benchmark share."""

import json
import socket
import sys
import threading
from collections.abc import Callable

HOST = "127.0.0.1"


def connect(address: str) -> socket.socket:
    connection = socket.create_connection((HOST, int(address.rpartition(":")[2])))
    return _without_delay(connection)


def serve(handle: Callable[[socket.socket], object]) -> None:
    """Gives each connection a thread."""
    listener = socket.create_server((HOST, 0))

    def accept() -> None:
        while True:
            in_background(handle, _without_delay(listener.accept()[0]))

    in_background(accept)
    announce_and_wait(listener.getsockname()[1])


def announce_and_wait(port: int) -> None:
    """Prints the address, and returns when standard input closes."""
    print(json.dumps(f"{HOST}:{port}"), flush=True)
    sys.stdin.read()


def in_background(function: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _without_delay(connection: socket.socket) -> socket.socket:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection
