"""Decides which call gets memory next: start-time fair queueing, with ageing."""

import asyncio
import bisect
import time
from dataclasses import dataclass, field

from opwire._wire.status import Reason
from opwire_server._errors import CallError
from opwire_server._scheduling.host_memory import HostMemory
from opwire_server._scheduling.ledger import Account, Ledger, Memory

# A call that has waited this long has "aged". Others then overtake it only if it fits beside them.
AGE_SECONDS = 1.0
# A tenant that has a call running leaves this part of the memory to those that have none.
_HEADROOM = 1 / 8
_CALL_COST = 64 << 10  # Added to each call's bytes, so that tiny calls are not free.


@dataclass(eq=False, slots=True)
class Claim:
    """A call's request for memory. It lasts from the call's arrival until `release`."""

    account: Account
    memory: Memory
    host_memory: int
    subject: str
    granted: bool = False
    turn: float = 0.0
    cost: float = 0.0  # How far it moves its tenant's later turns.
    since: float = field(default_factory=time.monotonic)
    decision: asyncio.Future[None] | None = None


class Admission:
    def __init__(self, ledger: Ledger, host_memory: HostMemory, wait_limit: float) -> None:
        self._ledger = ledger
        self._host_memory = host_memory
        self._limits = ledger.limits
        self._wait_limit = wait_limit
        self._queue: list[Claim] = []  # Sorted by turn.
        self._clock = 0.0
        self._overtakers: set[Claim] = set()  # Granted ahead of a claim that had aged.
        self.last_release = 0.0

    def request(self, claim: Claim) -> None:
        """Grants the claim, queues it for `wait`, or raises. `release` must follow in any case."""
        account = claim.account
        if refusal := self._ledger.refusal(account, claim.memory, claim.subject):
            raise refusal
        claim.turn = max(self._clock, account.admission_clock)
        claim.cost = (claim.memory.nbytes + _CALL_COST) / account.tenant.weight
        account.admission_clock = claim.turn + claim.cost
        if not self._queue and self._fits_tenant(claim) and self._ledger.fits_now(claim.memory):
            self._grant(claim)
            return
        bisect.insort(self._queue, claim, key=lambda queued: queued.turn)
        account.waiting += 1
        self.dispatch()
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

    def shrink(self, claim: Claim, memory: Memory) -> None:
        self._ledger.give_back(claim.account, claim.memory)
        self._ledger.reserve(claim.account, memory)
        claim.memory = memory
        self.dispatch()

    def release(self, claim: Claim) -> None:
        if claim.granted:
            claim.granted = False
            claim.account.running -= 1
            self._ledger.give_back(claim.account, claim.memory)
            self._host_memory.reserve(claim.account, -claim.host_memory)
            self._overtakers.discard(claim)
            self.last_release = time.monotonic()
        elif claim in self._queue:
            self._withdraw(claim)
        self.dispatch()

    def refuse_waiting(self, error: CallError) -> None:
        for claim in list(self._queue):
            self._refuse(claim, CallError(error.reason, str(error)))

    def dispatch(self) -> None:
        """Grants what fits now."""
        if not self._queue:
            return
        most_running = self._limits.running_calls_per_tenant
        aged = time.monotonic() - AGE_SECONDS
        held_back: set[Account] = set()
        blocked: Claim | None = None  # The first aged claim that waits for others' memory.
        for claim in list(self._queue):
            account = claim.account
            # This holds for most of a long queue, so it is tested first.
            if account.running >= most_running:
                continue
            if refusal := self._ledger.refusal(account, claim.memory, claim.subject):
                self._refuse(claim, refusal)  # Remote tensors were added while it waited.
            elif account in held_back or not self._fits_tenant(claim):
                if claim.since < aged:
                    held_back.add(account)
            elif not self._ledger.fits_now(claim.memory):
                blocked = blocked or (claim if claim.since < aged else None)
            elif blocked is None:
                self._dequeue(claim)
                self._grant(claim)
            elif self._fits_beside(claim, blocked):
                self._overtakers.add(claim)
                self._dequeue(claim)
                self._grant(claim)

    def _fits_tenant(self, claim: Claim) -> bool:
        """Whether the tenant may run another call.

        Its first call always may, so that other tenants' slow transfers cannot shut it out.
        """
        account, limits = claim.account, self._limits
        if not account.running:
            return True
        headroom = int((limits.memory_bytes - self._ledger.remote_bytes) * _HEADROOM)
        return (
            account.running < limits.running_calls_per_tenant
            and account.used + claim.memory.nbytes <= self._ledger.quota(account.tenant)
            and self._ledger.fits_now(claim.memory, spare=headroom)
            and (not claim.host_memory or self._host_memory.fits(account, claim.host_memory))
        )

    def _fits_beside(self, claim: Claim, blocked: Claim) -> bool:
        """Whether `blocked` can still start once the calls that came before it have ended."""
        claims = (claim, blocked, *self._overtakers)
        return self._ledger.fits_alone(sum((each.memory for each in claims), Memory()))

    def _grant(self, claim: Claim) -> None:
        self._clock = max(self._clock, claim.turn)
        claim.granted = True
        claim.account.running += 1
        self._ledger.reserve(claim.account, claim.memory)
        self._host_memory.reserve(claim.account, claim.host_memory)
        if claim.decision is not None and not claim.decision.done():
            claim.decision.set_result(None)

    def _refuse(self, claim: Claim, error: CallError) -> None:
        self._withdraw(claim)
        if claim.decision is not None and not claim.decision.done():
            claim.decision.set_exception(error)
            # Marks it as seen, or asyncio logs it if the call is cancelled first.
            claim.decision.exception()

    def _withdraw(self, claim: Claim) -> None:
        self._dequeue(claim)
        # Refund the cost, or each retry would push the tenant further back in the queue.
        claim.account.admission_clock -= claim.cost

    def _dequeue(self, claim: Claim) -> None:
        self._queue.remove(claim)
        claim.account.waiting -= 1
