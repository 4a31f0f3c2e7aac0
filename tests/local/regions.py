"""Regions by hand, as docs/protocol.md describes them, and ways to see what a process holds."""

import mmap
import os
import socket
from pathlib import Path

import numpy as np

from opwire._wire import messages
from tests.support.sockets import connect_to
from tests.tenancy.wire import MIB, outcome


class RawRegion:
    def __init__(self, wire, path, size=4 * MIB):
        self.wire = wire
        self.name = open_region(wire, size)
        self.connection = connect_to(f"{path}.shm")
        self.connection.sendall(self.name.encode())
        word, (self.descriptor,), _, _ = socket.recv_fds(self.connection, 1, 1)
        assert word == b"R"
        self.bytes = np.frombuffer(mmap.mmap(self.descriptor, size), np.uint8)

    def start(self, request, inputs=(0,), results=2 * MIB, wire=None):
        placed = messages.ExecuteRequest(
            placement={"region": self.name, "input_offsets": inputs, "result_offset": results}
        )
        placed.MergeFrom(request)
        return (wire or self.wire).future("Execute", placed, timeout=60)

    def outcome(self, *arguments, **options):
        return outcome(self.start(*arguments, **options))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.bytes = None
        os.close(self.descriptor)
        self.connection.close()


def open_region(wire, size):
    reply = wire.future("OpenRegion", messages.OpenRegionRequest(size=size)).result()
    return messages.OpenRegionResponse.FromString(reply).region


def mapped_regions(process="self"):
    return Path(f"/proc/{process}/maps").read_text().count("memfd:opwire-region")


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(1, 256, size, np.uint8)


def echo_through(client, array):
    return client.pad(array, [(0, 0)] * np.ndim(array))
