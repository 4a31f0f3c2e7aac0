"""The one thread that drives the device, and shares its time among tenants by weight.

Each job is a greenlet on that thread. It can pause in the middle of an operator while others run,
with no thread of its own, and with CUDA's per-thread state unchanged.

On a GPU a turn only queues work, and the launcher goes on to the next. A second thread, the
collector, waits for each turn in order, books its time, and ends the jobs that are complete.
"""

import asyncio
import collections
import contextlib
import contextvars
import functools
import queue
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, NamedTuple

from greenlet import getcurrent, greenlet

from opwire._wire.status import Reason
from opwire_kernels.devices.base import Device
from opwire_kernels.devices.resting import rest_if_due
from opwire_kernels.devices.turns import SLICE_SECONDS, Mark, Turn
from opwire_kernels.pooled import Piece
from opwire_server._errors import CallError
from opwire_server._scheduling.codec_pool import CodecPool, PooledErrand
from opwire_server._scheduling.errands import Errand, ErrandThreads, FunctionErrand
from opwire_server._scheduling.jobs import Checkpoint, Job, next_job
from opwire_server._scheduling.ledger import Account

# Work that is queued on the device cannot be overtaken or taken back, so queue little: one turn
# that runs and one behind it, and more only while together they are shorter than a slice.
_LONG_TURNS_QUEUED, _SHORT_TURNS_QUEUED = 2, 4
# Each turn on a GPU costs the host a wait, so a turn lasts this long even if other tenants wait.
_LEAST_GPU_TURN_SECONDS = 0.001
_MANY_NODES = 32  # A shorter graph of tiny nodes cannot keep the GIL from others for long.


class _Queued(NamedTuple):
    job: Job
    turn: Turn
    is_last: bool  # Whether this is its job's last turn.
    since: float
    nodes: list[int | None]  # The node that each part of the turn belongs to.


class Launcher:
    def __init__(self, device: Device[Any], codec_pool: CodecPool) -> None:
        self.stuck = False
        self._device = device
        self._queues: dict[Account, list[Job]] = {}
        self._on_device: collections.deque[_Queued] = collections.deque()
        self._lock = threading.Lock()
        # An item in one of these queues wakes its thread. They cost less than a Condition.
        self._wake_launcher: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._wake_collector: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._clock = 0.0
        self._turn_start = 0.0
        self._turn_nodes: list[int | None] = []
        self._last_turn_end = 0.0  # When the device finished the latest turn.
        self._last_checkpoint: float | None = None  # None between turns.
        self._job: Job | None = None  # Whose turn it is.
        self._spare_greenlet: Any = None  # Reused, since making one is slow.
        self._stopping = self._stopped = False
        self._unfinished: set[Job] = set()
        # The event loop has yet to finish these.
        self._ended_jobs: collections.deque[Job] = collections.deque()
        self._loop_is_told = False
        self._errand_threads = ErrandThreads()
        self._codec_pool = codec_pool
        self._jobs_on_errands = 0
        # On a CPU, a turn's work is done when the turn ends.
        self._has_collector = device.kind != "cpu"
        self.threads = [threading.Thread(target=self._serve, name="opwire-launcher", daemon=True)]
        if self._has_collector:
            self.threads.append(
                threading.Thread(target=self._collect, name="opwire-collector", daemon=True)
            )
        for thread in self.threads:
            thread.start()

    @property
    def progress(self) -> float | None:
        """A time that stays the same while either thread hangs, or None if the device is idle."""
        with self._lock:
            oldest = self._on_device[0].since if self._on_device else None
        return min(filter(None, (oldest, self._last_checkpoint)), default=None)

    async def run(self, job: Job) -> None:
        """Returns or raises only when the job has let go of the device, even if cancelled."""
        if self.stuck:
            raise _device_hung()
        self._unfinished.add(job)
        with self._lock:
            self._arrive(job)
        try:
            await job.waiter
        except asyncio.CancelledError:
            job.cancelled = True
            if (errand := job.errand) is not None:
                errand.future.cancel()  # This works only if the errand has not started.
            while not job.finished:
                job.waiter = job.loop.create_future()
                with contextlib.suppress(asyncio.CancelledError):
                    await job.waiter
            if not job.broke_device:  # A device fault is raised in place of the cancellation.
                raise
        finally:
            self._unfinished.discard(job)
            failure, job.failure = job.failure, None  # Its traceback refers to the job.
        if failure is not None:
            try:
                raise failure
            finally:
                del failure

    def begin_node(self, node: int | None, *, may_pause: bool = False) -> None:
        """Called by the running job: what it queues from now on is timed as this node's."""
        job = self._job
        assert job is not None
        job.node = node
        if may_pause:  # If it pauses, its next turn starts with this node, and needs no new mark.
            self._checkpoint(job)
        if node is not None and node > _MANY_NODES:
            rest_if_due()
        if self._turn_nodes[-1] != node:
            assert self._device.turn is not None
            self._device.turn.splits.append(self._device.mark())
            self._turn_nodes.append(node)

    def aside(self, function: Callable[[Checkpoint], Any]) -> Any:
        """Called by the running job: runs a function that cannot pause on another thread.

        A quick one ends within this turn. For a slow one the job gives up the device, and its next
        turn is charged for the time that the function went on.
        """
        job = self._job
        assert job is not None
        errand = FunctionErrand(lambda: function(job.raise_if_unwanted), self._device.mark)
        self._errand_threads.start(errand, job.account)
        return self._wait_for(job, errand, SLICE_SECONDS)

    def spread(self, piece: Callable[[int], Piece], count: int) -> None:
        """Like `aside`, for files on the codec pool. The job gives up the device at once."""
        job = self._job
        assert job is not None
        if count:
            charge = functools.partial(self._charge, job)
            errand = PooledErrand(piece, count, job.raise_if_unwanted, charge)
            self._codec_pool.start(errand, job.account)
            try:
                self._wait_for(job, errand, 0)
            finally:
                job.uncharged_seconds += errand.uncharged_seconds

    def _charge(self, job: Job, seconds: float) -> None:
        now = time.monotonic()
        with self._lock:
            job.on_device_time(job.node, seconds, now, now)
            job.device_seconds += seconds
            job.account.device_clock += seconds / job.account.tenant.weight

    def _wait_for(self, job: Job, errand: Errand, seconds_in_this_turn: float) -> Any:
        if not futures.wait([errand.future], seconds_in_this_turn).done:
            job.errand = errand
            if job.cancelled:
                errand.future.cancel()
            getcurrent().parent.switch(False)
            job.errand = None
            assert self._device.turn is not None
            if errand.start is not None and errand.end is not None:
                self._device.turn.errand = errand.start, errand.end
        result = errand.outcome()
        job.raise_if_unwanted()  # If the job was cancelled, the errand may never have run.
        return result

    def give_up(self) -> None:
        """Fails every job, since the one on the device will never return."""
        self.stuck = True
        for job in self._unfinished:
            job.cancelled = True
            job.failure = _device_hung()
            job.finish()

    def close(self) -> None:
        self._stopping = True
        _wake(self._wake_launcher)
        for thread in () if self.stuck else self.threads:
            thread.join()
        self._errand_threads.close(wait=not self.stuck)
        self._codec_pool.close(wait=not self.stuck)

    def _arrive(self, job: Job) -> None:
        if job.account not in self._queues:  # Time spent idle earns no credit.
            job.account.device_clock = max(job.account.device_clock, self._clock)
        self._enqueue(job)
        _wake(self._wake_launcher)

    def _return_from_errand(self, job: Job) -> None:
        with self._lock:
            self._jobs_on_errands -= 1
            self._arrive(job)

    def _enqueue(self, job: Job) -> None:
        self._queues.setdefault(job.account, []).append(job)

    def _serve(self) -> None:
        while self._take_turn():
            if not self._has_collector:
                self._finish_oldest_turn()
        self._stopped = True
        _wake(self._wake_collector)
        if self._spare_greenlet:
            # Without a job the greenlet ends. A suspended greenlet would never be freed.
            self._spare_greenlet.switch()

    def _take_turn(self) -> bool:
        while True:
            with self._lock:
                if self._queues and self._has_room():
                    job = self._choose()
                    break
                if self._stopping and not (self._queues or self._jobs_on_errands):
                    return False
            self._wake_launcher.get()
        self._last_checkpoint = self._turn_start = time.monotonic()
        turn = self._device.turn = Turn()
        self._turn_nodes = [job.node]
        turn.start = self._mark(job)
        is_last = self._advance(job)
        turn.end = self._mark(job)
        self._device.turn = self._last_checkpoint = None
        with self._lock:
            job.device_seconds += turn.expected_seconds  # Until the real time is known.
            if job.errand is not None:
                self._jobs_on_errands += 1
            elif not is_last:
                self._enqueue(job)
            self._on_device.append(_Queued(job, turn, is_last, self._turn_start, self._turn_nodes))
        if self._has_collector:
            _wake(self._wake_collector)
        if (errand := job.errand) is not None:
            errand.start = turn.end  # An errand that has not started yet overwrites this.
            errand.future.add_done_callback(lambda _: self._return_from_errand(job))
        return True

    def _has_room(self) -> bool:
        count = len(self._on_device)
        return count < _LONG_TURNS_QUEUED or (
            count < _SHORT_TURNS_QUEUED
            and sum(queued.turn.expected_seconds for queued in self._on_device) < SLICE_SECONDS
        )

    def _choose(self) -> Job:
        if len(self._queues) == 1:
            (account,) = self._queues
            earliest = account.device_clock
        else:
            account = min(self._queues, key=self._expected_clock)
            earliest = min(other.device_clock for other in self._queues)
        # A tenant that was idle starts from this clock, so it counts only measured time.
        self._clock = max(self._clock, earliest)
        account.turns += 1
        job = next_job(self._queues[account], account.turns)
        self._queues[account].remove(job)
        if not self._queues[account]:
            del self._queues[account]
        return job

    def _expected_clock(self, account: Account) -> float:
        """The tenant's clock, plus a guess for its turns that are still on the device."""
        turns = (queued.turn for queued in self._on_device if queued.job.account is account)
        guess = sum(turn.expected_seconds for turn in turns)
        return account.device_clock + guess / account.tenant.weight

    def _mark(self, job: Job) -> Mark | None:
        try:
            return self._device.mark()
        except Exception as failure:
            job.fail(failure)
            return None

    def _advance(self, job: Job) -> bool:
        """Runs the job until it pauses or ends, and returns whether it has ended."""
        if job.greenlet is None:
            job.greenlet = self._spare_greenlet or greenlet(self._work_on_jobs)
            self._spare_greenlet = None
        self._job = job
        finished: bool = job.greenlet.switch()
        self._job = None
        if finished:
            self._spare_greenlet, job.greenlet = job.greenlet, None
        return finished

    def _work_on_jobs(self) -> None:
        while self._job is not None:
            contextvars.Context().run(self._work, self._job)  # Nothing carries over between jobs.
            getcurrent().parent.switch(True)

    def _work(self, job: Job) -> None:
        try:
            job.raise_if_unwanted()
            job.work(lambda: self._checkpoint(job))
        except Exception as failure:
            job.fail(failure)

    def _checkpoint(self, job: Job) -> None:
        assert self._device.turn is not None
        self._last_checkpoint = now = time.monotonic()
        other_tenants = len(self._queues) - (job.account in self._queues)
        seconds = max(now - self._turn_start, self._device.turn.expected_seconds)
        least = _LEAST_GPU_TURN_SECONDS if self._has_collector else 0.0
        if seconds >= (least if other_tenants else SLICE_SECONDS):
            getcurrent().parent.switch(False)
        job.raise_if_unwanted()

    def _collect(self) -> None:
        while True:
            stopped = self._stopped  # Read first: the launcher sets it after its last turn.
            if self._on_device:
                self._finish_oldest_turn()
            elif stopped:
                return
            else:
                self._wake_collector.get()

    def _finish_oldest_turn(self) -> None:
        job, turn, is_last, since, nodes = self._on_device[0]
        seconds = 0.0
        try:
            seconds = turn.wait()
            if is_last and not job.cancelled:
                job.collect()
        except Exception as failure:
            job.fail(failure)
        with self._lock:
            self._book_parts(job, turn, since, nodes)
            job.device_seconds += seconds - turn.expected_seconds
            job.account.device_clock += seconds / job.account.tenant.weight
            self._on_device.popleft()
            if self._queues:
                _wake(self._wake_launcher)
            elif not self._on_device:  # Time that nobody else wanted is not owed to anyone.
                self._clock = max(self._clock, job.account.device_clock)
        if is_last and not self.stuck:
            self._ended_jobs.append(job)
            # Wake the loop only once for all the jobs that end meanwhile.
            if not self._loop_is_told:
                self._loop_is_told = True
                job.loop.call_soon_threadsafe(self._finish_jobs)

    def _book_parts(self, job: Job, turn: Turn, since: float, nodes: list[int | None]) -> None:
        """Reports each node's time in a turn to its job.

        A GPU tells only how long each part took, so the first is taken to start as soon as the turn
        was queued and the device was free.
        """
        start, now = max(since, self._last_turn_end), time.monotonic()
        errand_seconds = turn.errand_seconds  # These belong to the turn's first node.
        # A fault leaves fewer times.
        for node, seconds in zip(nodes, turn.part_seconds, strict=False):
            end = min(start + seconds, now)
            job.on_device_time(node, seconds + errand_seconds, start, end)
            start, errand_seconds = end, 0.0
        self._last_turn_end = start

    def _finish_jobs(self) -> None:
        self._loop_is_told = False
        while self._ended_jobs:
            self._ended_jobs.popleft().finish()


def _wake(thread: queue.SimpleQueue[None]) -> None:
    if thread.empty():
        thread.put(None)


def _device_hung() -> CallError:
    return CallError(
        Reason.DEVICE_FAULT, "the device has stopped answering; the server is restarting"
    )
