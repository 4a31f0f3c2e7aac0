"""The threads that decode and encode image files, shared among tenants by weight.

An errand has one piece of work for each file. A piece is a generator, which yields how much memory
it needs before it takes any. Part of the budget is set aside for each thread, so small files never
wait for memory. Large ones share the rest, and wait for it in order.
"""

import collections
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from opwire_kernels.devices import host
from opwire_kernels.devices.resting import rest_if_due
from opwire_kernels.pooled import Piece
from opwire_server._scheduling.errands import Errand
from opwire_server._scheduling.ledger import Account

_PART_FOR_SMALL_FILES = 1 / 8


def most_for_one_file(budget: int) -> int:
    return int(budget * (1 - _PART_FOR_SMALL_FILES))


class PooledErrand(Errand):
    def __init__(
        self,
        piece: Callable[[int], Piece],
        count: int,
        raise_if_unwanted: Callable[[], None],
        charge: Callable[[float], None],
    ) -> None:
        """`charge` is told each step's CPU seconds, divided by the number of pool threads."""
        super().__init__()
        self.piece: Callable[[int], Piece] | None = piece
        self.count = count
        self.raise_if_unwanted = raise_if_unwanted
        self.charge = charge
        self.started = self.running = 0  # Counts of pieces.
        # The time in which any piece was running, minus the time charged. It is large if some
        # threads stood idle.
        self.uncharged_seconds = 0.0
        self._busy_since = 0.0

    def begin_step(self) -> None:
        if not self.running:
            self._busy_since = time.monotonic()
        self.running += 1

    def end_step(self, charged_seconds: float) -> None:
        self.running -= 1
        self.uncharged_seconds -= charged_seconds
        if not self.running:
            self.uncharged_seconds += time.monotonic() - self._busy_since


@dataclass(eq=False)
class _Step:
    """A piece's work up to its next large request for memory."""

    errand: PooledErrand
    piece: Piece
    memory: int = 0  # Bytes that it takes from the shared part of the budget.


@dataclass(eq=False)
class _Queue:
    """One tenant's errands."""

    errands: list[PooledErrand] = field(default_factory=list)  # The oldest first.
    # Steps that wait for memory.
    waiting: collections.deque[_Step] = field(default_factory=collections.deque)
    turns: int = 0


class CodecPool:
    def __init__(self, threads: int, budget: int) -> None:
        self._free = most_for_one_file(budget)
        self._small = (budget - self._free) // threads
        self._queues: dict[Account, _Queue] = {}
        self._clock = 0.0
        self._changed = threading.Condition()
        self._closed = False
        self._size = threads
        self._threads: list[threading.Thread] = []

    def start(self, errand: PooledErrand, account: Account) -> None:
        with self._changed:
            while len(self._threads) < self._size:
                thread = threading.Thread(target=self._serve, name="opwire-codec", daemon=True)
                thread.start()
                self._threads.append(thread)
            if account not in self._queues:  # Time spent idle earns no credit.
                account.codec_clock = max(account.codec_clock, self._clock)
            self._queues.setdefault(account, _Queue()).errands.append(errand)
            self._changed.notify(errand.count)

    def close(self, *, wait: bool) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads if wait else ():
            thread.join()

    def _serve(self) -> None:
        while self._take_step():
            rest_if_due()

    def _take_step(self) -> bool:
        with self._changed:
            while not (chosen := self._choose()):
                if self._closed:
                    return False
                self._changed.wait()
        account, step = chosen
        before = time.monotonic()  # CPU time would leave out the wait for a GPU's decoder.
        request = self._advance(step)
        if step.memory:  # Otherwise the heap keeps this file's memory beside the next one's.
            host.return_freed_memory()
        seconds = time.monotonic() - before
        step.errand.charge(seconds / self._size)
        with self._changed:
            account.codec_clock += seconds / account.tenant.weight
            self._free += step.memory
            step.errand.end_step(seconds / self._size)
            if request:
                self._queues[account].waiting.append(_Step(step.errand, step.piece, request))
            if step.memory:
                self._changed.notify_all()
            del step, chosen  # They hold tensors, which must be gone when the errand ends.
            self._end_errands()
        return True

    def _advance(self, step: _Step) -> int | None:
        """Runs a piece until it ends, or asks for more memory than it has. Returns the request."""
        try:
            for nbytes in step.piece:
                if nbytes > max(step.memory, self._small):
                    return nbytes
        except Exception as failure:
            step.errand.fail(failure)
        return None

    def _choose(self) -> tuple[Account, _Step] | None:
        self._end_errands()
        memory_is_wanted = False  # Once a tenant waits for memory, later tenants must not take any.
        for account in sorted(self._queues, key=lambda account: account.codec_clock):
            queue = self._queues[account]
            if not queue.waiting:
                step = self._new_step(queue)
            elif memory_is_wanted or queue.waiting[0].memory > self._free:
                step, memory_is_wanted = None, True
            else:
                step = queue.waiting.popleft()
            if step is not None:
                self._clock = max(self._clock, min(each.codec_clock for each in self._queues))
                self._free -= step.memory
                step.errand.begin_step()
                self._changed.notify()  # Another thread may find more work in the queues.
                return account, step
        return None

    def _new_step(self, queue: _Queue) -> _Step | None:
        """Turns alternate between the oldest errand and the shortest, as the launcher's do."""
        open_errands = [each for each in queue.errands if each.started < each.count]
        if not open_errands:
            return None
        queue.turns += 1
        shortest = min(open_errands, key=lambda each: each.count - each.started)
        errand = open_errands[0] if queue.turns % 2 else shortest
        assert errand.piece is not None
        errand.started += 1
        return _Step(errand, errand.piece(errand.started - 1))

    def _end_errands(self) -> None:
        """Ends the errands that are complete, failed or cancelled, once no thread works on them."""
        for account, queue in list(self._queues.items()):
            for errand in list(queue.errands):
                try:
                    errand.raise_if_unwanted()
                except Exception as failure:
                    errand.fail(failure)
                if errand.failed:
                    errand.started = errand.count
                    queue.waiting = collections.deque(
                        step for step in queue.waiting if step.errand is not errand
                    )
                if errand.started < errand.count or errand.running:
                    continue
                if all(step.errand is not errand for step in queue.waiting):
                    queue.errands.remove(errand)
                    errand.piece = None
                    errand.future.set_result(None)
            if not queue.errands:
                del self._queues[account]
                if not self._queues:  # Time that nobody else wanted is not owed to anyone.
                    self._clock = max(self._clock, account.codec_clock)
