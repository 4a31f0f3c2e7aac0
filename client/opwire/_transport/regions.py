"""Regions: memory that a client shares with a server on its host, and reuses from call to call."""

import array
import mmap
import os
import socket
import sys
import time
import weakref
from pathlib import Path

import numpy as np

from opwire._errors import ResourceExhausted, Unimplemented
from opwire._transport import forks
from opwire._transport.attempts import Attempts
from opwire._transport.channels import Stub
from opwire._wire import framing, messages
from opwire._wire.tensors import Array

_SMALLEST_BYTES = 4 << 20
_MOST_WASTE = 4  # A region does not serve calls that are over this many times smaller.
_SECONDS_TO_FETCH = 5.0
# How long calls go without shared memory before the client asks again.
_PAUSE_WHEN_FULL_SECONDS = 1.0
_PAUSE_WHEN_IMPOSSIBLE_SECONDS = 60.0


class Region:
    """A mapped region. The server keeps it until this connection closes, or it is long unused."""

    def __init__(self, path: Path, name: str, size: int, timeout: float) -> None:
        """Raises OSError if the region's descriptor does not arrive."""
        self.name = name
        self.size = size
        self.memory: Array = np.empty(0, np.uint8)
        self._connection = socket.socket(socket.AF_UNIX)
        self._disconnect = weakref.finalize(self, self._connection.close)
        self._disconnect.atexit = False  # Another thread may still be reading results.
        _live_regions.add(self)
        try:
            self._connection.settimeout(timeout)
            self._connection.connect(str(path))
            self._connection.sendall(name.encode())
            descriptor = _receive_descriptor(self._connection)
            try:
                self.memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
            finally:
                os.close(descriptor)
            self._connection.setblocking(False)
        except BaseException:
            self.close()
            raise

    @property
    def is_open(self) -> bool:
        return self._last_word() is None

    @property
    def was_erased(self) -> bool:
        """Whether the server has taken the region back. A server that exits erases nothing."""
        return self._last_word() == framing.REGION_TAKEN_BACK

    def close(self) -> None:
        self.memory = np.empty(0, np.uint8)  # The mapping ends with the last view of it.
        self._disconnect()

    def _last_word(self) -> bytes | None:
        try:
            return self._connection.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return None
        except OSError:
            return b""


class Regions:
    """The regions of one client in one process. Each call in flight has one to itself.

    Whoever gets a region must `put_back` or close it. There is no lock, which Ctrl-C could leave
    held: a region belongs to the thread that removes it from the list.
    """

    def __init__(self, socket_path: Path) -> None:
        self._socket_path = socket_path
        self._idle: list[Region] = []  # The last used comes last.
        self._closed = False
        self._ask_again_at = 0.0
        self._refused_size = 0  # Until that time, no region of this size or more is asked for.

    @property
    def are_offered(self) -> bool:
        return self._may_ask_for(0) and self._region_socket() is not None

    def take_idle(self, needed: int) -> Region | None:
        """Takes the most recently used region that fits, so that spare ones can expire."""
        most = max(needed, _SMALLEST_BYTES) * _MOST_WASTE
        for region in self._idle[::-1]:
            if needed <= region.size <= most and self._remove(region):
                if region.is_open:
                    return region
                region.close()
        return None

    def open(self, attempts: Attempts, stub: Stub, needed: int) -> Region | None:
        """Opens a new region, or returns None if the call must do without."""
        size = _round_up(needed)
        if not self._may_ask_for(size) or (path := self._region_socket()) is None:
            return None
        for region in self._idle[:]:
            replaced = size // _MOST_WASTE <= region.size < size
            if (replaced or not region.is_open) and self._remove(region):
                region.close()
        try:
            return _open(attempts, stub, path, size)
        except ResourceExhausted:
            self._pause(_PAUSE_WHEN_FULL_SECONDS, size)
        except (Unimplemented, OSError):
            if attempts.remaining != 0:  # Otherwise only this call's timeout may be to blame.
                self._pause(_PAUSE_WHEN_IMPOSSIBLE_SECONDS, 0)
        return None

    def put_back(self, region: Region) -> None:
        self._idle.append(region)
        if self._closed:
            self.close()

    def close(self) -> None:
        self._closed = True
        for region in self._idle[:]:
            if self._remove(region):
                region.close()

    def _remove(self, region: Region) -> bool:
        try:
            self._idle.remove(region)
        except ValueError:  # Another thread was first.
            return False
        return True

    def _may_ask_for(self, size: int) -> bool:
        return size < self._refused_size or time.monotonic() >= self._ask_again_at

    def _pause(self, seconds: float, size: int) -> None:
        self._ask_again_at, self._refused_size = time.monotonic() + seconds, size

    def _region_socket(self) -> Path | None:
        """The region socket's path. None behind a forwarded socket, or if the server has none."""
        if sys.platform != "linux":
            return None
        try:
            main = self._socket_path
            main = main.resolve() if main.is_symlink() else main
            path = Path(f"{main}{framing.REGION_SOCKET_SUFFIX}")
            # In a folder such as /tmp, another user could have put it there to get our tensors.
            return path if path.lstat().st_uid == main.stat().st_uid else None
        except OSError:
            return None


def _round_up(needed: int) -> int:
    """Rounds up to one of four sizes per doubling, so that similar calls can share a region."""
    needed = max(needed, _SMALLEST_BYTES)
    step = 1 << (needed.bit_length() - 3)
    return -(-needed // step) * step


def _open(attempts: Attempts, stub: Stub, path: Path, size: int) -> Region:
    request = messages.OpenRegionRequest(size=size)
    name = attempts.ask(stub, "OpenRegion", request, messages.OpenRegionResponse).region
    remaining = attempts.remaining
    timeout = _SECONDS_TO_FETCH if remaining is None else min(remaining, _SECONDS_TO_FETCH)
    forks.enter(name)  # A child could not close the descriptors of a half-made region.
    try:
        return Region(path, name, size, timeout)
    finally:
        forks.leave(name)


def _receive_descriptor(connection: socket.socket) -> int:
    """Receives one descriptor. Python's `recv_fds` would drop the close-on-exec flag."""
    assert sys.platform == "linux"
    descriptors = array.array("i")
    room = socket.CMSG_LEN(descriptors.itemsize)
    for level, kind, data in connection.recvmsg(1, room, socket.MSG_CMSG_CLOEXEC)[1]:
        if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
            descriptors.frombytes(data)
    if not descriptors:
        raise ConnectionError("the server sent no descriptor")
    return descriptors[0]


def _close_inherited() -> None:
    """A forked child would keep its parent's regions alive. It opens its own."""
    for region in list(_live_regions):
        region.close()


_live_regions: weakref.WeakSet[Region] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
