"""Decides which call gets memory next: start-time fair queueing, with ageing."""

import asyncio
import bisect
import time
from dataclasses import dataclass, field

from opwire._wire.status import Reason
from opwire_server._errors import CallError
from opwire_server._ledger import Account, Ledger

# Until a call has waited this long, smaller ones may use memory that is too little for it.
AGE_SECONDS = 1.0
_CALL_COST = 64 << 10  # In bytes, so that tiny calls are not free.


@dataclass(eq=False)
class Claim:
    """A call's need of memory, from when it arrives until it is released."""

    account: Account
    memory: int
    host_memory: int
    subject: str
    waiting_bytes: int = 0  # What its request holds meanwhile.
    granted: bool = False
    turn: float = 0.0
    since: float = field(default_factory=time.monotonic)
    decision: asyncio.Future[None] | None = None


class Admission:
    def __init__(self, ledger: Ledger, wait_limit: float) -> None:
        self._ledger = ledger
        self._limits = ledger.limits
        self._wait_limit = wait_limit
        self._queue: list[Claim] = []  # By turn.
        self._clock = 0.0

    def request(self, claim: Claim) -> None:
        """Grants the claim, queues it for `wait`, or raises. `release` must follow in any case."""
        account = claim.account
        if refusal := self._ledger.refusal(account, claim.memory, claim.subject):
            raise refusal
        claim.turn = max(self._clock, account.admission_clock)
        bisect.insort(self._queue, claim, key=lambda queued: queued.turn)
        account.waiting += 1
        account.waiting_bytes += claim.waiting_bytes
        self.dispatch()
        if not claim.granted and self._holds_too_much(account):
            raise CallError(Reason.OVERLOADED, "too many requests are waiting; try again")
        account.admission_clock = claim.turn + (claim.memory + _CALL_COST) / account.tenant.weight
        if not claim.granted:
            claim.decision = asyncio.get_running_loop().create_future()

    async def wait(self, claim: Claim) -> None:
        if claim.decision is None:
            return
        try:
            async with asyncio.timeout(self._wait_limit):
                await claim.decision
        except TimeoutError:
            raise CallError(
                Reason.OVERLOADED,
                f"{claim.subject} waited {self._wait_limit:g} s for other calls to free memory",
            ) from None

    def shrink(self, claim: Claim, memory: int) -> None:
        self._ledger.reserve(claim.account, memory - claim.memory, 0)
        claim.memory = memory
        self.dispatch()

    def release(self, claim: Claim) -> None:
        if claim.granted:
            claim.granted = False
            claim.account.running -= 1
            self._ledger.reserve(claim.account, -claim.memory, -claim.host_memory)
        elif claim in self._queue:
            self._dequeue(claim)
        self.dispatch()

    def refuse_waiting(self, error: CallError) -> None:
        for claim in list(self._queue):
            self._refuse(claim, CallError(error.reason, str(error)))

    def dispatch(self) -> None:
        """Grants what fits now."""
        aged = time.monotonic() - AGE_SECONDS
        held_back: set[Account] = set()
        for claim in list(self._queue):
            account = claim.account
            if refusal := self._ledger.refusal(account, claim.memory, claim.subject):
                self._refuse(claim, refusal)  # Tensors were stored while it waited.
            elif account in held_back or not self._fits_tenant(claim):
                if claim.since < aged:
                    held_back.add(account)
            elif self._fits_server(claim):
                self._grant(claim)
            elif claim.since < aged:
                return

    def _fits_tenant(self, claim: Claim) -> bool:
        account, quota = claim.account, claim.account.tenant.memory
        # Half of the host's memory, so that one tenant's slow transfers leave room for others.
        host_share = self._limits.host_memory_bytes // 2
        return (
            account.running < self._limits.running_calls_per_tenant
            and (quota is None or account.used + claim.memory <= quota)
            and (not account.running or account.host_reserved + claim.host_memory <= host_share)
        )

    def _fits_server(self, claim: Claim) -> bool:
        ledger, limits = self._ledger, self._limits
        host_memory = ledger.host_reserved + claim.host_memory
        return ledger.stored + ledger.reserved + claim.memory <= limits.memory_bytes and (
            not ledger.host_reserved or host_memory <= limits.host_memory_bytes
        )

    def _holds_too_much(self, account: Account) -> bool:
        waiting = sum(1 for other in self._ledger.accounts.values() if other.waiting)
        share = self._limits.host_memory_bytes // (waiting + 1)
        return account.waiting > 1 and account.waiting_bytes > share

    def _grant(self, claim: Claim) -> None:
        self._dequeue(claim)
        self._clock = max(self._clock, claim.turn)
        claim.granted = True
        claim.account.running += 1
        self._ledger.reserve(claim.account, claim.memory, claim.host_memory)
        if claim.decision is not None and not claim.decision.done():
            claim.decision.set_result(None)

    def _refuse(self, claim: Claim, error: CallError) -> None:
        self._dequeue(claim)
        if claim.decision is not None and not claim.decision.done():
            claim.decision.set_exception(error)
            claim.decision.exception()  # Its call may be cancelled before it looks.

    def _dequeue(self, claim: Claim) -> None:
        self._queue.remove(claim)
        claim.account.waiting -= 1
        claim.account.waiting_bytes -= claim.waiting_bytes
