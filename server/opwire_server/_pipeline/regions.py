"""Regions: memory that the server shares with a client on its host.

The server makes each one itself, so it never has to trust a descriptor from a client.
"""

import asyncio
import contextlib
import ctypes
import fcntl
import mmap
import os
import secrets
import sys
import threading

import numpy as np

from opwire._wire.framing import REGION_NAME_LENGTH
from opwire._wire.status import Reason
from opwire_kernels.tensors import Array
from opwire_server._errors import CallError, malformed
from opwire_server._scheduling.host_memory import HostMemory
from opwire_server._scheduling.ledger import Account

_SECONDS_TO_FETCH = 5.0  # The time that a client has after OpenRegion to fetch the descriptor.


class Region:
    """A block of shared memory, for one call at a time. Only the event loop changes it."""

    def __init__(self, host_memory: HostMemory, account: Account, size: int) -> None:
        host_memory.add_region(account, size)
        self.name = secrets.token_hex(REGION_NAME_LENGTH // 2)
        self.account = account
        self.size = size
        self.memory: Array | None = None  # Its bytes, from `create` until it is freed.
        self.in_use = False
        self._host_memory = host_memory
        self._loop = asyncio.get_running_loop()
        self._last_use = self._loop.time()
        self._closed = False
        self._erase = False

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self.in_use else self._loop.time() - self._last_use

    def create(self) -> int:
        """Maps the memory, and returns a descriptor that the caller must close.

        Pages are allocated only when they are first touched.
        """
        assert sys.platform == "linux"
        descriptor = os.memfd_create("opwire-region", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        try:
            os.ftruncate(descriptor, self.size)
            # If a client could shrink the file, our next access would end in SIGBUS.
            seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
            fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
            self.memory = np.frombuffer(mmap.mmap(descriptor, self.size), np.uint8)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def end_use(self) -> None:
        self.in_use = False
        self._last_use = self._loop.time()
        self._free_if_unused()

    def close(self, *, erase: bool) -> None:
        """With `erase` its pages are freed too, even if a client still maps them."""
        self._closed, self._erase = True, erase
        self._free_if_unused()

    def _free_if_unused(self) -> None:
        if self._closed and not self.in_use:
            # Freeing many pages is slow, and a client can delay it by locking the file. So it
            # gets a thread for which nothing else waits.
            threading.Thread(target=self._free, name="opwire-region", daemon=True).start()

    def _free(self) -> None:
        if self._erase and self.memory is not None:
            assert sys.platform == "linux"
            start, size = ctypes.c_void_p(self.memory.ctypes.data), ctypes.c_size_t(self.size)
            # mmap's own madvise would hold the GIL.
            ctypes.CDLL(None).madvise(start, size, mmap.MADV_REMOVE)
        self.memory = None
        with contextlib.suppress(RuntimeError):  # The server has stopped.
            self._loop.call_soon_threadsafe(
                self._host_memory.remove_region, self.account, self.size
            )


class Regions:
    """Finds regions by name. A name is known only to the client that opened the region."""

    def __init__(self, host_memory: HostMemory) -> None:
        self._host_memory = host_memory
        self._unfetched: dict[str, Region] = {}
        self._fetched: dict[str, Region] = {}

    def open(self, account: Account, size: int) -> Region:
        if size <= 0 or size % mmap.PAGESIZE:
            raise malformed(f"size is {size}; it must be a positive multiple of {mmap.PAGESIZE}")
        region = Region(self._host_memory, account, size)
        self._unfetched[region.name] = region
        asyncio.get_running_loop().call_later(_SECONDS_TO_FETCH, self._drop_unfetched, region.name)
        return region

    def fetch(self, name: str) -> Region | None:
        """Gives each region out once. `close` must follow."""
        if region := self._unfetched.pop(name, None):
            self._fetched[name] = region
        return region

    def close(self, region: Region, *, erase: bool) -> None:
        del self._fetched[region.name]
        region.close(erase=erase)

    def start_use(self, account: Account, name: str) -> Region:
        """The region's `end_use` must follow."""
        region = self._fetched.get(name)
        if region is None or region.account is not account:
            raise CallError(Reason.UNKNOWN_REGION, "the tenant has no such region; open another")
        if region.in_use:
            raise CallError(Reason.UNKNOWN_REGION, "another call is using the region; open another")
        region.in_use = True
        return region

    def _drop_unfetched(self, name: str) -> None:
        if region := self._unfetched.pop(name, None):
            region.close(erase=False)
