"""Who holds how much. Only the event loop changes it."""

import asyncio
from dataclasses import dataclass, field

from opwire._wire.framing import CHUNK_BYTES
from opwire._wire.sizes import format_size
from opwire._wire.status import Reason
from opwire_server._errors import CallError
from opwire_server._limits import Limits
from opwire_server._tenants import Tenant


@dataclass(eq=False)
class Account:
    """One tenant's use of the server. Memory is in bytes."""

    tenant: Tenant
    stored: int = 0
    reserved: int = 0
    host_reserved: int = 0
    buffered: int = 0  # Requests that are not yet admitted, and replies that are not yet read.
    calls: int = 0
    running: int = 0
    waiting: int = 0
    leases: int = 0
    handles: int = 0
    admission_clock: float = 0.0  # Virtual times, for fair queueing.
    device_clock: float = 0.0
    turns: int = 0  # On the device.
    planning: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def used(self) -> int:
        return self.stored + self.reserved

    @property
    def idle(self) -> bool:
        return not (self.calls or self.leases or self.stored or self.buffered)


class Ledger:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.accounts: dict[str, Account] = {}
        self.stored = 0
        self.reserved = 0
        self.host_reserved = 0

    def account(self, tenant: Tenant) -> Account:
        if tenant.name not in self.accounts:
            self.accounts[tenant.name] = Account(tenant)
        account = self.accounts[tenant.name]
        account.tenant = tenant  # The tenants file may have changed.
        return account

    def drop_idle_accounts(self) -> None:
        self.accounts = {name: held for name, held in self.accounts.items() if not held.idle}

    def quota(self, account: Account) -> int:
        return min(account.tenant.memory or self.limits.memory_bytes, self.limits.memory_bytes)

    def reserve(self, account: Account, memory: int, host_memory: int) -> None:
        """Negative amounts give back."""
        account.reserved += memory
        account.host_reserved += host_memory
        self.reserved += memory
        self.host_reserved += host_memory

    def store(self, account: Account, memory: int) -> None:
        account.stored += memory
        self.stored += memory

    def buffer_share(self, account: Account) -> int:
        """An equal part of the host's memory, with one part left for whoever comes next."""
        others = sum(
            other is not account and other.buffered > CHUNK_BYTES
            for other in self.accounts.values()
        )
        return self.limits.host_memory_bytes // (others + 2)

    def refusal(self, account: Account, memory: int, subject: str) -> CallError | None:
        """Why a call would not fit even if it ran alone."""
        quota, limit = account.tenant.memory, self.limits.memory_bytes
        if quota is not None and memory > quota - account.stored:
            room = f"the quota of tenant {account.tenant.name} is {_size(quota)}"
            stored = account.stored
        elif memory > limit - self.stored:
            room = f"the server's memory limit is {_size(limit)}"
            stored = self.stored
        else:
            return None
        if stored:
            room += f", of which stored tensors take {_size(stored)}"
        advice = "Free remote tensors, or send" if account.stored else "Send"
        return CallError(
            Reason.MEMORY_LIMIT,
            f"{subject} needs {_size(memory)} of memory, but {room}. {advice} a smaller batch",
        )


def _size(count: int) -> str:
    return format_size(count) if count < 1024 else f"{format_size(count)} ({count} bytes)"
