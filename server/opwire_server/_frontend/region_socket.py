"""The socket on which clients fetch their regions, since gRPC cannot pass a descriptor.

A connection belongs to one region, and the region ends with it. So a client that dies leaves none.
"""

import asyncio
import contextlib
import os
import socket
from pathlib import Path

from opwire._wire.framing import REGION_GRANTED, REGION_NAME_LENGTH, REGION_TAKEN_BACK
from opwire_server._pipeline.pipeline import Pipeline
from opwire_server._pipeline.regions import Region

# A connection is anonymous until it sends a region's name, so limit how long that may take, and how
# many may wait.
_SECONDS_TO_NAME = 5.0
_MAX_UNNAMED = 64
_PAUSE_AFTER_FAILURE_SECONDS = 0.1


class RegionSocket:
    def __init__(self, path: Path, pipeline: Pipeline) -> None:
        self._regions = pipeline.regions
        self._idle_limit = pipeline.settings.lease
        self._loop = asyncio.get_running_loop()
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self._listener.setblocking(False)
        self._unnamed: dict[socket.socket, None] = {}  # The oldest first.
        self._tasks = {asyncio.create_task(self._accept())}

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._listener.close()

    async def _accept(self) -> None:
        while True:
            try:
                connection, _ = await self._loop.sock_accept(self._listener)
            except OSError:  # The process may be out of descriptors.
                await asyncio.sleep(_PAUSE_AFTER_FAILURE_SECONDS)
                continue
            self._start_serving(connection)
            await asyncio.sleep(0)  # sock_accept never yields while connections are waiting.

    def _start_serving(self, connection: socket.socket) -> None:
        if len(self._unnamed) == _MAX_UNNAMED:
            oldest = next(iter(self._unnamed))
            del self._unnamed[oldest]
            with contextlib.suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        self._unnamed[connection] = None
        task = asyncio.create_task(self._serve(connection))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            if region := self._regions.fetch(await self._read_name(connection)):
                await self._lend(region, connection)

    async def _read_name(self, connection: socket.socket) -> str:
        name = b""
        try:
            async with asyncio.timeout(_SECONDS_TO_NAME):
                while missing := REGION_NAME_LENGTH - len(name):
                    if not (more := await self._loop.sock_recv(connection, missing)):
                        break
                    name += more
        finally:
            self._unnamed.pop(connection, None)
        return name.decode(errors="replace")

    async def _lend(self, region: Region, connection: socket.socket) -> None:
        erase = True
        try:
            descriptor = region.create()
            try:
                socket.send_fds(connection, [REGION_GRANTED], [descriptor])
            finally:
                os.close(descriptor)
            while (seconds := self._idle_limit - region.idle_seconds) > 0:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await self._loop.sock_recv(connection, 1)
                    return
            connection.send(REGION_TAKEN_BACK)
        except asyncio.CancelledError:
            erase = False  # The server is stopping, and the client may not have read its results.
            raise
        finally:
            self._regions.close(region, erase=erase)
