"""Starts the relay process, logs what it writes, and ends it."""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future

_MODULE = "opwire_server._frontend.relay.process"
_EXIT_SECONDS = 1.0
_log = logging.getLogger("opwire.server")


class Child:
    """Not one of asyncio's subprocesses, which fail if the host program has installed uvloop."""

    def __init__(self, link_end: socket.socket) -> None:
        """Raises OSError."""
        # The relay must import this very code, wherever the host program found it.
        path = os.pathsep.join(map(str, sys.path))
        # It inherits this mask. Ctrl-C and service managers signal both processes, and the server
        # needs the relay for its drain.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _MODULE],
                stdin=link_end.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={"GRPC_VERBOSITY": "ERROR", **os.environ, "PYTHONPATH": path},
                errors="replace",
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._status: Future[int] = Future()
        self._status.set_running_or_notify_cancel()
        threading.Thread(target=self._follow, name="opwire-relay", daemon=True).start()

    async def end(self) -> int:
        """Gives it a moment to exit, and then kills it. Returns its exit status."""
        status = asyncio.wrap_future(self._status)
        await asyncio.wait([status], timeout=_EXIT_SECONDS)
        self._process.kill()  # Does nothing if it has exited.
        return await status

    def _follow(self) -> None:
        """Its lines join our log, which is JSON and never blocks."""
        assert self._process.stdout is not None
        try:
            with self._process.stdout as lines:
                for line in lines:
                    _log.warning("the relay wrote: %s", line.rstrip())
        finally:
            self._status.set_result(self._process.wait())
