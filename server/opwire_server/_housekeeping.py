"""What the server does by the clock."""

import asyncio
import time

from opwire_kernels.errors import DeviceFaultError
from opwire_server._access import Access
from opwire_server._pipeline import Pipeline

_TICK_SECONDS = 0.25
_TICKS_PER_RELOAD = 4
_IDLE_SECONDS = 5.0


class Housekeeping:
    def __init__(self, pipeline: Pipeline, access: Access) -> None:
        self._pipeline = pipeline
        self._access = access
        self._progress: float | None = None
        self._ticks_without_progress = 0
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
        """Counts ticks, not time, so that a process that was suspended is not taken for hung."""
        launcher, limit = self._pipeline.launcher, self._pipeline.settings.hang_limit
        progress, self._progress = self._progress, launcher.progress
        stuck = progress is not None and progress == self._progress
        self._ticks_without_progress = self._ticks_without_progress + 1 if stuck else 0
        if self._ticks_without_progress * _TICK_SECONDS >= limit and not launcher.stuck:
            self._pipeline.on_fault(f"a kernel has not returned in {limit:g} s (--hang-limit)")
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
        state = pipeline.last_work, pipeline.ledger.stored
        quiet = not pipeline.ledger.reserved and time.monotonic() - state[0] > _IDLE_SECONDS
        if quiet and state != self._released_at:
            self._released_at = state
            pipeline.copiers.submit(self._release, asyncio.get_running_loop())

    def _release(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            self._pipeline.engine.device.release_idle_memory()
        except DeviceFaultError as fault:
            loop.call_soon_threadsafe(self._pipeline.on_fault, str(fault))
