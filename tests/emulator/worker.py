"""Talks to the worker process (worker.cpp)."""

import collections
import contextlib
import enum
import os
import struct
import subprocess
import tempfile
import threading

from opwire_kernels.errors import DeviceFaultError
from tests.emulator import build

Command = enum.IntEnum(
    "Command", "ALLOCATE FREE WRITE READ FILL COPY LOAD DESCRIBE LAUNCH", start=0
)

_ASAN_OPTIONS = "detect_leaks=0:redzone=256:allocator_may_return_null=1:quarantine_size_mb=64"


def words(*values):
    return struct.pack(f"{len(values)}Q", *values)


def sized(data):
    return words(len(data)) + data


class Worker:
    def __init__(self):
        self._report = tempfile.TemporaryFile()  # noqa: SIM115 - closed in close()
        self._process = subprocess.Popen(
            [build.worker_executable()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._report,
            env={**os.environ, "ASAN_OPTIONS": _ASAN_OPTIONS},
        )
        self._lock = threading.Lock()
        self._released = collections.deque()

    def release(self, address):
        """Only queues: a finalizer can run while this thread is in the middle of a request."""
        self._released.append(address)

    def request(self, command, *values, payload=b""):
        with self._lock:
            pipe = self._process.stdin
            try:
                while self._released:
                    pipe.write(words(Command.FREE, self._released.popleft()))
                pipe.write(words(command, *values))
                pipe.write(payload)
                pipe.flush()
                (size,) = struct.unpack("Q", self._read(8))
                return self._read(size)
            except (BrokenPipeError, EOFError):
                self._process.wait()
                self._report.seek(0)
                raise DeviceFaultError(self._report.read(4000).decode()) from None

    def request_address(self, command, *values, payload=b""):
        (address,) = struct.unpack("Q", self.request(command, *values, payload=payload))
        return address

    def close(self):
        self._process.kill()
        self._process.wait()
        for file in (self._process.stdin, self._process.stdout, self._report):
            with contextlib.suppress(BrokenPipeError):
                file.close()

    def _read(self, size):
        data = self._process.stdout.read(size)
        if len(data) < size:
            raise EOFError
        return data
