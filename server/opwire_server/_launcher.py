"""The one thread that drives the device, and shares its time among tenants by weight.

Each job is a greenlet on that thread. It can pause in the middle of an operator while others run,
with no thread of its own, and with CUDA's per-thread state unchanged.
"""

import asyncio
import contextlib
import contextvars
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeAlias

from greenlet import getcurrent, greenlet

from opwire._wire.status import Reason
from opwire_kernels.devices.base import SLICE_SECONDS
from opwire_kernels.errors import DeviceFaultError
from opwire_server._errors import CallError
from opwire_server._ledger import Account

Checkpoint: TypeAlias = Callable[[], None]


class Job:
    def __init__(
        self, account: Account, work: Callable[[Checkpoint], None], deadline: float | None
    ) -> None:
        self.account = account
        self.work = work
        self.deadline = deadline
        self.since = time.monotonic()
        self.device_seconds = 0.0
        self.cancelled = False
        self.failure: Exception | None = None
        self.loop = asyncio.get_running_loop()
        self.finished = asyncio.Event()
        self.greenlet: Any = None  # While it is paused.


class Launcher:
    def __init__(self) -> None:
        # Changes whenever the running job makes progress; None while the device is idle.
        self.progress: float | None = None
        self._queues: dict[Account, list[Job]] = {}
        self._changed = threading.Condition(threading.Lock())
        self._clock = 0.0
        self._turn_start = 0.0
        self._job: Job | None = None  # Whose turn it is.
        self._spare_greenlet: Any = None  # A new one maps memory: a tenth of a small call's time.
        self._stopping = False
        self.stuck = False
        self._unfinished: set[Job] = set()
        self._thread = threading.Thread(target=self._serve, name="opwire-launcher", daemon=True)
        self._thread.start()

    async def run(self, job: Job) -> None:
        """Returns or raises only when the job has let go of the device, even if cancelled."""
        if self.stuck:
            raise _device_hung()
        self._unfinished.add(job)
        with self._changed:
            if job.account not in self._queues:  # Time spent idle earns no credit.
                job.account.device_clock = max(job.account.device_clock, self._clock)
            self._enqueue(job)
            self._changed.notify()
        try:
            await job.finished.wait()
        except asyncio.CancelledError:
            job.cancelled = True
            while not job.finished.is_set():
                with contextlib.suppress(asyncio.CancelledError):
                    await job.finished.wait()
            if not _is_device_fault(job.failure):  # That must not go unnoticed.
                raise
        finally:
            self._unfinished.discard(job)
            failure, job.failure = job.failure, None  # Its traceback refers to the job.
        if failure is not None:
            try:
                raise failure
            finally:
                del failure

    def give_up(self) -> None:
        """Fails every job, since the one on the device will never return."""
        self.stuck = True
        for job in self._unfinished:
            job.cancelled = True
            job.failure = _device_hung()
            job.finished.set()

    def close(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        if not self.stuck:
            self._thread.join()

    def _enqueue(self, job: Job) -> None:
        self._queues.setdefault(job.account, []).append(job)

    def _serve(self) -> None:
        while self._take_turn():
            pass
        if self._spare_greenlet:
            self._spare_greenlet.switch()  # With no job it ends. Suspended, it is never freed.

    def _take_turn(self) -> bool:
        with self._changed:
            self.progress = None
            self._changed.wait_for(lambda: self._queues or self._stopping)
            if not self._queues:
                return False
            account = min(self._queues, key=lambda queued: queued.device_clock)
            self._clock = max(self._clock, account.device_clock)
            account.turns += 1
            job = _next_job(self._queues[account], account.turns)
            self._queues[account].remove(job)
            if not self._queues[account]:
                del self._queues[account]
        self.progress = self._turn_start = time.monotonic()
        finished = self._advance(job)
        seconds = time.monotonic() - self._turn_start
        job.device_seconds += seconds
        with self._changed:
            account.device_clock += seconds / account.tenant.weight
            if not finished:
                self._enqueue(job)
            if not self._queues:  # Time that nobody else wanted is not owed to anyone.
                self._clock = max(self._clock, account.device_clock)
        if finished and not self.stuck:
            job.loop.call_soon_threadsafe(job.finished.set)
        return True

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
            _raise_if_unwanted(job)
            job.work(lambda: self._checkpoint(job))
        except Exception as failure:
            _drop_tensors(failure)
            job.failure = failure

    def _checkpoint(self, job: Job) -> None:
        self.progress = now = time.monotonic()
        other_tenants = len(self._queues) - (job.account in self._queues)
        if other_tenants or now - self._turn_start >= SLICE_SECONDS:
            getcurrent().parent.switch(False)
        _raise_if_unwanted(job)


def _next_job(jobs: list[Job], turn: int) -> Job:
    """Every other turn of a tenant goes to its oldest job, so that memory comes free steadily.

    The rest go to the job that has run least, so that a short one passes a long one.
    """
    if turn % 2:
        return min(jobs, key=lambda job: (not job.cancelled, job.since))
    return min(jobs, key=lambda job: (not job.cancelled, job.device_seconds, job.since))


def _raise_if_unwanted(job: Job) -> None:
    if job.cancelled or (job.deadline is not None and time.monotonic() > job.deadline):
        raise CallError(Reason.EXPIRED, "the call's deadline passed before it had finished")


def _is_device_fault(failure: Exception | None) -> bool:
    reported = isinstance(failure, CallError) and failure.reason is Reason.DEVICE_FAULT
    return reported or isinstance(failure, DeviceFaultError)


def _drop_tensors(failure: BaseException | None) -> None:
    """A traceback's frames would hold them after the ledger has counted them as free."""
    while failure is not None:
        traceback.clear_frames(failure.__traceback__)
        failure = failure.__context__


def _device_hung() -> CallError:
    return CallError(
        Reason.DEVICE_FAULT, "the device has stopped answering; the server is restarting"
    )
