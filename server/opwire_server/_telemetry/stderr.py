"""Writes to standard error without waiting for whoever reads it."""

import collections
import contextlib
import os
import select
import stat
import sys
import threading
from collections.abc import Callable
from pathlib import Path

_BACKLOG_BYTES = 1 << 20
_LOCAL_FILE_SYSTEMS = {"btrfs", "ext4", "overlay", "tmpfs", "xfs", "zfs"}


class Stderr:
    """A line that cannot go at once joins a backlog, which a thread writes out."""

    def __init__(self, notice: Callable[[int], bytes]) -> None:
        """`notice` makes the line that says how many were dropped, once the reader catches up."""
        self.dropped = 0
        self._missed = 0  # Dropped for want of room, since the last notice.
        self._notice = notice
        self._descriptor = sys.stderr.fileno() if sys.stderr else os.open(os.devnull, os.O_WRONLY)
        self._writes_at_once = _make_prompt(self._descriptor)
        self._backlog: collections.deque[bytes] = collections.deque()
        self._backlog_bytes = 0
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        threading.Thread(target=self._write_backlog, name="opwire-log", daemon=True).start()

    def write(self, line: bytes, *, important: bool) -> None:
        """Drops the lines if the backlog is full. Important ones have twice the room."""
        with self._lock:
            if self._writes_at_once and not self._backlog:
                line = self._try(line)
            elif self._backlog_bytes > _BACKLOG_BYTES * (2 if important else 1):
                self.dropped += line.count(b"\n")
                self._missed += line.count(b"\n")
                return
            if line:
                self._backlog.append(line)
                self._backlog_bytes += len(line)
                self._changed.notify_all()

    def flush(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, seconds)

    def _try(self, line: bytes) -> bytes:
        """Returns what is still to be written."""
        try:
            return line[os.write(self._descriptor, line) :]
        except BlockingIOError:
            return line
        except OSError:  # The reader has gone, or the disk is full.
            with self._changed:
                self.dropped += line.count(b"\n")
            return b""

    def _write_backlog(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
                rest = self._backlog[0]
            while rest := self._try(rest):
                select.select([], [self._descriptor], [])
            with self._changed:
                self._backlog_bytes -= len(self._backlog.popleft())
                if self._missed and not self._backlog:
                    missed, self._missed = self._missed, 0
                    self.write(self._notice(missed), important=True)
                self._changed.notify_all()


def _make_prompt(descriptor: int) -> bool:
    """Makes writes non-blocking if it can, even gRPC's own. Returns whether they end at once."""
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode):
        return _is_local(status.st_dev)
    try:
        # Open it again, so that other processes that write there stay in blocking mode.
        own = os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:  # A socket, or another user's pipe.
        if os.isatty(descriptor):  # The shell would be left with a terminal that does not block.
            return False
        os.set_blocking(descriptor, False)
    else:
        os.dup2(own, descriptor)
        os.close(own)
    return True


def _is_local(device: int) -> bool:
    """Whether a file system is local. A remote one can keep a writer waiting, as a pipe can."""
    with contextlib.suppress(OSError):
        for mount in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return mount.partition(" - ")[2].split()[0] in _LOCAL_FILE_SYSTEMS
    return False
