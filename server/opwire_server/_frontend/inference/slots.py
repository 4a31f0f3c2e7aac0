"""Bounds the memory of messages in transit.

A unary call brings its tensors before it can be planned, so admission comes too late for them.
Instead a call's request stays unread, at the client, until the call has one of a few slots.
"""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from opwire._wire.framing import MAX_MESSAGE_BYTES
from opwire._wire.status import Reason
from opwire_server._config.limits import Limits
from opwire_server._errors import CallError

SLOTS = 8
MAX_CALLS = 128  # gRPC buffers up to 1 MiB for each that waits.
_LARGEST_MESSAGE_BYTES = 1 << 30


def message_limit(limits: Limits) -> int:
    return min(max(limits.host_memory_bytes // SLOTS, MAX_MESSAGE_BYTES), _LARGEST_MESSAGE_BYTES)


@dataclass
class _Share:
    """A tenant gets half of the slots and half of the calls, so that others always find room."""

    calls: int = 0
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(SLOTS // 2))


class Slots:
    def __init__(self, wait_limit: float) -> None:
        self._wait_limit = wait_limit
        self._free = asyncio.Semaphore(SLOTS)
        self._shares: dict[str, _Share] = collections.defaultdict(_Share)

    @contextlib.asynccontextmanager
    async def held(self, tenant: str) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self.count_call(tenant))
            share = self._shares[tenant]
            self._check_room(share)
            try:
                async with asyncio.timeout(self._wait_limit):
                    await stack.enter_async_context(share.slots)
                    await stack.enter_async_context(self._free)
            except TimeoutError:
                raise CallError(
                    Reason.OVERLOADED, f"the call waited {self._wait_limit:g} s for earlier ones"
                ) from None
            yield

    def count_call(self, tenant: str) -> Callable[[], None]:
        """Until the function that it returns is called."""
        self._shares[tenant].calls += 1
        return lambda: self._leave(tenant)

    def _check_room(self, share: _Share) -> None:
        calls = sum(other.calls for other in self._shares.values())
        if share.calls > MAX_CALLS // 2 or calls > MAX_CALLS:
            raise CallError(
                Reason.OVERLOADED,
                f"this port takes {MAX_CALLS} calls at once, {MAX_CALLS // 2} from one tenant",
            )

    def _leave(self, tenant: str) -> None:
        self._shares[tenant].calls -= 1
        if not self._shares[tenant].calls:
            del self._shares[tenant]
