"""A call's work for the device, as the launcher sees it."""

import asyncio
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeAlias

from opwire._wire.status import Reason
from opwire_kernels.errors import DeviceFaultError
from opwire_server._errors import CallError
from opwire_server._scheduling.errands import Errand
from opwire_server._scheduling.ledger import Account

Checkpoint: TypeAlias = Callable[[], None]
# (node, seconds of the device, when they began, when they ended), by the host's monotonic clock
OnDeviceTime: TypeAlias = Callable[[int | None, float, float, float], None]


class Job:
    def __init__(
        self,
        account: Account,
        work: Callable[[Checkpoint], None],
        collect: Callable[[], None],
        deadline: float | None,
        on_device_time: OnDeviceTime,
    ) -> None:
        """`work` queues the kernels. If it succeeds, `collect` runs once the device has run them.

        `on_device_time` is told the time of each part of the work, on the launcher's, the
        collector's or a codec's thread.
        """
        self.account = account
        self.work = work
        self.collect = collect
        self.deadline = deadline
        self.on_device_time = on_device_time
        self.node: int | None = None  # The node that it is queueing now. None stands for copies.
        self.since = time.monotonic()
        self.device_seconds = 0.0
        # Time on the codec pool that counts neither as device time nor as waiting.
        self.uncharged_seconds = 0.0
        self.cancelled = False
        self.failure: Exception | None = None
        self.loop = asyncio.get_running_loop()
        self.finished = False
        self.waiter: asyncio.Future[None] = self.loop.create_future()
        self.greenlet: Any = None  # Set from its first turn until its last.
        self.errand: Errand | None = None  # Set while it waits for an errand.

    @property
    def broke_device(self) -> bool:
        failure = self.failure
        reported = isinstance(failure, CallError) and failure.reason is Reason.DEVICE_FAULT
        return reported or isinstance(failure, DeviceFaultError)

    def finish(self) -> None:
        """Wakes the call that waits for this job. Call it on the event loop."""
        self.finished = True
        if not self.waiter.done():
            self.waiter.set_result(None)

    def fail(self, failure: Exception) -> None:
        """Stops the job at its next checkpoint. Only a device fault replaces the first failure."""
        _drop_tensors(failure)
        self.cancelled = True
        if self.failure is None or (
            isinstance(failure, DeviceFaultError) and not self.broke_device
        ):
            self.failure = failure

    def raise_if_unwanted(self) -> None:
        if self.cancelled or (self.deadline is not None and time.monotonic() > self.deadline):
            raise CallError(Reason.EXPIRED, "the call's deadline passed before it had finished")


def next_job(jobs: list[Job], turn: int) -> Job:
    """Every other turn of a tenant goes to its oldest job, so that memory comes free steadily.

    The rest go to the job that has run least, so that a short one passes a long one.
    """
    if len(jobs) == 1:
        return jobs[0]
    if turn % 2:
        return min(jobs, key=lambda job: (not job.cancelled, job.since))
    return min(jobs, key=lambda job: (not job.cancelled, job.device_seconds, job.since))


def _drop_tensors(failure: BaseException | None) -> None:
    """Clears a failure's frames, which would hold tensors that the ledger has counted as free."""
    while failure is not None:
        traceback.clear_frames(failure.__traceback__)
        failure = failure.__context__
