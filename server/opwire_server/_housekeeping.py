"""What the server does by the clock."""

import asyncio
import time

from opwire_kernels.errors import DeviceFaultError
from opwire_server._access import Access
from opwire_server._copiers import Copiers
from opwire_server._launcher import Launcher
from opwire_server._pipeline import Pipeline

_TICK_SECONDS = 0.25
_TICKS_PER_RELOAD = 4
_IDLE_SECONDS = 5.0


class _Watchdog:
    """Counts ticks, not time, so that a process that was suspended is not taken for hung."""

    def __init__(self, worker: Launcher | Copiers) -> None:
        self._worker = worker
        self._progress: float | None = None
        self._ticks = 0

    def tick(self) -> float:
        """Returns the seconds for which the worker has been busy without progress."""
        before, self._progress = self._progress, self._worker.progress
        self._ticks = self._ticks + 1 if before is not None and before == self._progress else 0
        return self._ticks * _TICK_SECONDS


class Housekeeping:
    def __init__(self, pipeline: Pipeline, access: Access) -> None:
        self._pipeline = pipeline
        self._access = access
        self._watchdogs = {
            "a kernel": _Watchdog(pipeline.launcher),
            "a copy": _Watchdog(pipeline.copiers),
        }
        self._releasing: asyncio.Task[None] | None = None
        self._released_at: tuple[float, int] | None = None

    async def run(self) -> None:
        while True:
            for _ in range(_TICKS_PER_RELOAD):
                await asyncio.sleep(_TICK_SECONDS)
                self._expire()
                self._watch_device()
            self._reload()
            self._release_idle_memory()

    def _expire(self) -> None:
        now = time.monotonic()
        self._pipeline.store.end_leases(lambda lease: lease.expires < now)
        self._pipeline.ledger.drop_idle_accounts()

    def _watch_device(self) -> None:
        launcher, limit = self._pipeline.launcher, self._pipeline.settings.hang_limit
        for work, watchdog in self._watchdogs.items():
            if watchdog.tick() >= limit and not launcher.stuck:
                self._pipeline.on_fault(f"{work} has not returned in {limit:g} s (--hang-limit)")
                launcher.give_up()

    def _reload(self) -> None:
        tenants = self._access.tenants
        for files in self._access.files:
            if files.refresh() and tenants is not None and files is tenants:
                current = {tenant.name for tenant in tenants.value.values()}
                self._end_leases_of_strangers(current)

    def _end_leases_of_strangers(self, tenants: set[str]) -> None:
        self._pipeline.store.end_leases(lambda lease: lease.account.tenant.name not in tenants)

    def _release_idle_memory(self) -> None:
        pipeline = self._pipeline
        state = pipeline.admission.last_release, pipeline.ledger.stored
        quiet = not pipeline.ledger.reserved and time.monotonic() - state[0] > _IDLE_SECONDS
        if quiet and state != self._released_at:
            self._released_at = state
            self._releasing = asyncio.create_task(self._release())

    async def _release(self) -> None:
        try:
            release = self._pipeline.engine.device.release_idle_memory
            await asyncio.wrap_future(self._pipeline.copiers.submit(release))
        except DeviceFaultError as fault:
            self._pipeline.on_fault(str(fault))
