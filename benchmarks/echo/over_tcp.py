"""A length and the bytes on a bare socket: the limit for any protocol. Run it for the server."""

import socket
import struct

import numpy as np

from benchmarks import loopback
from benchmarks.echo import Bytes, Echo

_LENGTH = struct.Struct("<Q")


def connect(address: str) -> Echo:
    connection = loopback.connect(address)

    def echo(payload: Bytes) -> Bytes:
        connection.sendall(_LENGTH.pack(payload.size), getattr(socket, "MSG_MORE", 0))
        connection.sendall(payload.data)
        return _receive(connection, payload.size)

    return echo


def _receive(connection: socket.socket, size: int) -> Bytes:
    payload = np.empty(size, np.uint8)
    missing = payload.data
    while missing:
        if not (count := connection.recv_into(missing)):
            raise ConnectionError("the other end has closed")
        missing = missing[count:]
    return payload


def _handle(connection: socket.socket) -> None:
    with connection:
        while header := connection.recv(_LENGTH.size, socket.MSG_WAITALL):
            connection.sendall(_receive(connection, *_LENGTH.unpack(header)).data)


if __name__ == "__main__":
    loopback.serve(_handle)
