"""Who holds how much of the device's memory. Only the event loop changes it."""

import asyncio
import collections
from dataclasses import dataclass, field
from typing import Any

from opwire._wire.sizes import format_size
from opwire._wire.status import Reason
from opwire_kernels.devices.base import Device
from opwire_server._auth.tenants import Tenant
from opwire_server._config.limits import Limits
from opwire_server._errors import CallError

_MAX_HISTORIES = 10_000  # With mutual TLS, any number of tenant names can appear.


@dataclass(frozen=True)
class Memory:
    """An amount of device memory, counted in two ways. A call must fit by both counts."""

    nbytes: int = 0  # The tensors' own bytes. Quotas and --memory-limit count these.
    footprint: int = 0  # The memory that the device really uses for them, since it rounds sizes up.

    def __add__(self, other: "Memory") -> "Memory":
        return Memory(self.nbytes + other.nbytes, self.footprint + other.footprint)

    def __neg__(self) -> "Memory":
        return Memory(-self.nbytes, -self.footprint)


@dataclass(eq=False, slots=True)
class History:
    """What a tenant has done since the server started. It outlasts the tenant's accounts."""

    finished_calls: int = 0
    device_seconds: float = 0.0  # Counts only finished calls.
    token_uses: dict[str, float] = field(default_factory=dict)  # When each token was last used.


@dataclass(eq=False)
class Account:
    """One tenant's use of the server. Memory is in bytes."""

    tenant: Tenant
    history: History = field(default_factory=History)
    remote_bytes: int = 0
    reserved: int = 0
    host_reserved: int = 0  # This and the next three are kept by HostMemory.
    buffered: int = 0
    shared: int = 0  # The size of its regions.
    regions: int = 0
    calls: int = 0
    running: int = 0
    waiting: int = 0
    leases: int = 0
    handles: int = 0
    admission_clock: float = 0.0  # Virtual times, for fair queueing.
    device_clock: float = 0.0
    codec_clock: float = 0.0
    turns: int = 0  # How many turns it has had on the device.
    # Held during long work on the event loop, so that a tenant's stints do not run back to back.
    planning: asyncio.Lock = field(default_factory=asyncio.Lock)
    freeing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def used(self) -> int:
        return self.remote_bytes + self.reserved

    @property
    def idle(self) -> bool:
        holds_memory = self.remote_bytes or self.buffered or self.regions
        return not (self.calls or self.running or self.leases or holds_memory)


class Ledger:
    def __init__(self, limits: Limits, device: Device[Any]) -> None:
        self.limits = limits
        self.accounts: dict[str, Account] = {}
        self.histories: dict[str, History] = {}
        self.remote_bytes = 0
        self.reserved = 0
        self._device = device
        self._reserved_footprint = 0
        self._remote_footprint = 0
        # How many remote tensors lie in each range of the device's pages.
        self._page_users: collections.Counter[range] = collections.Counter()

    def account(self, tenant: Tenant) -> Account:
        if tenant.name not in self.accounts:
            history = self.histories.setdefault(tenant.name, History())
            self.accounts[tenant.name] = Account(tenant, history)
        account = self.accounts[tenant.name]
        account.tenant = tenant  # The tenants file may have changed.
        return account

    def drop_idle_accounts(self) -> None:
        self.accounts = {name: held for name, held in self.accounts.items() if not held.idle}
        if (excess := len(self.histories) - _MAX_HISTORIES) > 0:
            for name in [name for name in self.histories if name not in self.accounts][:excess]:
                del self.histories[name]

    def quota(self, tenant: Tenant) -> int:
        return min(tenant.memory or self.limits.memory_bytes, self.limits.memory_bytes)

    def reserve(self, account: Account, memory: Memory) -> None:
        account.reserved += memory.nbytes
        self.reserved += memory.nbytes
        self._reserved_footprint += memory.footprint

    def give_back(self, account: Account, memory: Memory) -> None:
        account.reserved -= memory.nbytes
        self.reserved -= memory.nbytes
        self._reserved_footprint -= memory.footprint

    def count_remote(self, account: Account, tensor: Any, change: int) -> None:
        """`change` is 1 when a remote tensor is added, and -1 when it is freed."""
        account.remote_bytes += change * tensor.nbytes
        self.remote_bytes += change * tensor.nbytes
        pages, users = self._device.pages(tensor), self._page_users
        was_used = pages in users
        users[pages] += change
        if not users[pages]:
            del users[pages]
        if was_used != (pages in users):
            self._remote_footprint += change * len(pages) * self._device.page_bytes

    def fits_now(self, memory: Memory, spare: int = 0) -> bool:
        """Whether it fits beside all that is in use, and leaves `spare` bytes."""
        nbytes = self.remote_bytes + self.reserved + memory.nbytes
        footprint = self._remote_footprint + self._reserved_footprint + memory.footprint
        return nbytes + spare <= self.limits.memory_bytes and (
            footprint + spare <= self._device.capacity
        )

    def fits_alone(self, memory: Memory) -> bool:
        """Whether it fits beside the remote tensors."""
        return (
            self.remote_bytes + memory.nbytes <= self.limits.memory_bytes
            and self._remote_footprint + memory.footprint <= self._device.capacity
        )

    def refusal(self, account: Account, memory: Memory, subject: str) -> CallError | None:
        """Returns an error if the call would not fit even with no other call running."""
        quota, limit = account.tenant.memory, self.limits.memory_bytes
        needed = memory.nbytes
        if quota is not None and memory.nbytes > quota - account.remote_bytes:
            room = f"the quota of tenant {account.tenant.name} is {_size(quota)}"
            taken = account.remote_bytes
        elif memory.nbytes > limit - self.remote_bytes:
            room = f"the server's memory limit is {_size(limit)}"
            taken = self.remote_bytes
        elif not self.fits_alone(memory):
            room = f"the device, which rounds sizes up, has {_size(int(self._device.capacity))}"
            needed, taken = memory.footprint, self._remote_footprint
        else:
            return None
        if taken:
            room += f", of which remote tensors take {_size(taken)}"
        advice = "Free remote tensors, or send" if account.remote_bytes else "Send"
        return CallError(
            Reason.MEMORY_LIMIT,
            f"{subject} needs {_size(needed)} of memory, but {room}. {advice} a smaller batch",
        )


def _size(count: int) -> str:
    return format_size(count) if count < 1024 else f"{format_size(count)} ({count} bytes)"
