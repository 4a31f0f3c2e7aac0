"""Counts the host memory that messages take, against --host-memory-limit.

A call takes such memory in two ways. It *reserves* memory before the bytes arrive, and may have to
wait for it. Bytes that are here already, such as a waiting request or an unread reply, are
*buffered*. If a tenant has too many of those, its next call fails.

Regions of shared memory hold whole tensors and outlast their calls, so they have a limit of their
own, --shared-memory-limit. A call that gets no region sends its tensors in messages instead.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from opwire._wire.framing import CHUNK_BYTES
from opwire._wire.sizes import format_size
from opwire._wire.status import Reason
from opwire_server._errors import CallError
from opwire_server._scheduling.ledger import Account, Ledger


class HostMemory:
    def __init__(self, ledger: Ledger) -> None:
        self.limit = ledger.limits.host_memory_bytes
        self.reserved = 0
        self.shared = 0
        self.regions = 0
        self._ledger = ledger
        self._waiting: dict[asyncio.Event, tuple[Account, int]] = {}  # The oldest first.

    def new_holding(self, account: Account) -> "Holding":
        return Holding(self, account)

    def fits(self, account: Account, nbytes: int) -> bool:
        """Whether the bytes can be reserved now. A tenant gets half, so that others find room."""
        return (
            account.host_reserved + nbytes <= self.limit // 2
            and self.reserved + nbytes <= self.limit
        )

    def reserve(self, account: Account, nbytes: int) -> None:
        """A negative amount gives back."""
        account.host_reserved += nbytes
        self.reserved += nbytes
        if nbytes < 0 and self._waiting:
            self._grant_waiting()

    async def wait_to_reserve(self, account: Account, nbytes: int) -> None:
        granted = asyncio.Event()
        self._waiting[granted] = account, nbytes
        self._grant_waiting()
        try:
            await granted.wait()
        except asyncio.CancelledError:
            if self._waiting.pop(granted, None) is None:  # It was granted in the same moment.
                self.reserve(account, -nbytes)
            raise

    def share(self, account: Account) -> int:
        """How much a tenant may have buffered: an equal part, with one left for a newcomer."""
        others = sum(
            other is not account and other.buffered > CHUNK_BYTES
            for other in self._ledger.accounts.values()
        )
        return self.limit // (others + 2)

    def add_region(self, account: Account, nbytes: int) -> None:
        """A tenant gets half of the bytes and of the regions, and no more bytes than its quota."""
        limit, most = self._ledger.limits.shared_memory_bytes, self._ledger.limits.regions
        share = min(limit // 2, account.tenant.memory or limit)
        if account.shared + nbytes > share or self.shared + nbytes > limit:
            raise CallError(
                Reason.MEMORY_LIMIT,
                f"there is no room for a region of {format_size(nbytes)}. The tenant's take "
                f"{format_size(account.shared)} of its {format_size(share)}, and "
                f"--shared-memory-limit is {format_size(limit)} for all tenants",
            )
        if account.regions >= most // 2 or self.regions >= most:
            raise CallError(
                Reason.COUNT_LIMIT,
                f"there is no room for another region. The tenant has {account.regions} of its "
                f"{most // 2}, and the limit is {most} for all tenants",
            )
        self._count_region(account, nbytes, 1)

    def remove_region(self, account: Account, nbytes: int) -> None:
        self._count_region(account, -nbytes, -1)

    def _count_region(self, account: Account, nbytes: int, regions: int) -> None:
        account.shared += nbytes
        account.regions += regions
        self.shared += nbytes
        self.regions += regions

    def _grant_waiting(self) -> None:
        for granted, (account, nbytes) in list(self._waiting.items()):
            # With a small limit, one message may exceed a tenant's half, or even the whole limit.
            # It is let through when nothing else is in its way.
            alone = not account.host_reserved and self.reserved <= max(0, self.limit - nbytes)
            if alone or self.fits(account, nbytes):
                del self._waiting[granted]
                self.reserve(account, nbytes)
                granted.set()


class Holding:
    """The host memory that one call's messages take."""

    def __init__(self, memory: HostMemory, account: Account) -> None:
        self.held = 0
        self.prepaid = 0
        self._memory = memory
        self._account = account
        self._buffered = 0

    def hold(self, nbytes: int) -> None:
        """Sets how many bytes the call's messages take, beyond what admission has reserved."""
        self.held = nbytes
        buffered = nbytes - self.prepaid if nbytes > self.prepaid else 0
        self._account.buffered += buffered - self._buffered
        self._buffered = buffered

    def check_share(self) -> None:
        earlier = self._account.buffered - self._buffered
        if earlier and not self.prepaid and earlier > self._memory.share(self._account):
            self.hold(0)  # Or this refusal could cause that of an earlier call, which still waits.
            raise CallError(
                Reason.OVERLOADED,
                f"the tenant's waiting requests and unread replies take {format_size(earlier)}, "
                "which is over its share of --host-memory-limit",
            )

    @contextlib.asynccontextmanager
    async def prepay(self, nbytes: int, wait_limit: float) -> AsyncIterator[None]:
        """Reserves room for messages that must be read before their call can be planned."""
        try:
            async with asyncio.timeout(wait_limit):
                await self._memory.wait_to_reserve(self._account, nbytes)
        except TimeoutError:
            raise CallError(
                Reason.OVERLOADED, f"the call waited {wait_limit:g} s for earlier ones"
            ) from None
        self.prepaid = nbytes
        self.hold(0)
        try:
            yield
        finally:
            self.prepaid = 0
            self.hold(self.held)
            self._memory.reserve(self._account, -nbytes)
