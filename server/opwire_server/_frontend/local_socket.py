"""The files of --local-socket: PATH, on which gRPC listens, and beside it the one for regions."""

import asyncio
import contextlib
import fcntl
import os
import socket
import stat
import sys
import urllib.parse
from collections.abc import AsyncIterator
from pathlib import Path

import grpc

from opwire._wire.framing import REGION_SOCKET_SUFFIX
from opwire_server._errors import StartError
from opwire_server._frontend.region_socket import RegionSocket
from opwire_server._pipeline.pipeline import Pipeline

# Any local user may connect, as to a port on loopback. The folder's permissions narrow that.
_MODE = 0o666
_LOCK_ATTEMPTS, _LOCK_PAUSE_SECONDS = 100, 0.02


class LocalSocket:
    def __init__(self, path: Path, pipeline: Pipeline) -> None:
        self._path = path
        self._region_path = Path(f"{path}{REGION_SOCKET_SUFFIX}")
        self._pipeline = pipeline
        self._region_socket: RegionSocket | None = None

    async def bind(
        self, server: grpc.aio.Server, credentials: grpc.ServerCredentials | None
    ) -> None:
        """Raises StartError. It looks for a live server first, whose socket gRPC would replace."""
        target = f"unix:{urllib.parse.quote(os.fsencode(self._path))}"
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            async with _taking_turns(self._path.parent):
                _remove_if_stale(self._path)
                _remove_if_stale(self._region_path)
                if sys.platform == "linux":
                    self._region_socket = RegionSocket(self._region_path, self._pipeline)
                    self._region_path.chmod(_MODE)
                if credentials is None:
                    server.add_insecure_port(target)
                else:
                    server.add_secure_port(target, credentials)
                self._path.chmod(_MODE)
        except (OSError, RuntimeError) as error:
            why = getattr(error, "strerror", None) or error
            raise StartError(
                f"cannot listen on {self._path}: {why}. Mend that, or change --local-socket"
            ) from error

    async def close(self) -> None:
        """Call it after gRPC has stopped and removed PATH. Until then no other server can start."""
        if self._region_socket is not None:
            with contextlib.suppress(OSError):
                self._region_path.unlink()
            await self._region_socket.close()


def _remove_if_stale(path: Path) -> None:
    """A server that was killed leaves its socket's file behind, with nobody listening."""
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(mode):
        raise OSError(f"{path.name} exists, and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
            return
        except BlockingIOError:  # A server is listening, but its queue is full.
            pass
    raise OSError("another server is listening there")


@contextlib.asynccontextmanager
async def _taking_turns(folder: Path) -> AsyncIterator[None]:
    """Locks the folder, or two starting servers could each take the other's socket as stale.

    Anyone who can read the folder can hold its lock, so a start goes on without it after a while.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        for _ in range(_LOCK_ATTEMPTS):
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(_LOCK_PAUSE_SECONDS)
        yield
    finally:
        os.close(descriptor)
