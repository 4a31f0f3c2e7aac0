"""Periodic chores: ending leases, watching for hangs, and freeing memory."""

import asyncio
import collections
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from opwire_kernels.errors import DeviceFaultError
from opwire_server._auth.access import Access
from opwire_server._garbage import ShortCollections
from opwire_server._pipeline.pipeline import Pipeline
from opwire_server._scheduling.copiers import Copiers
from opwire_server._scheduling.launcher import Launcher
from opwire_server._telemetry.metrics import Metrics

_TICK_SECONDS = 0.25
_FAILURES_IN_A_ROW = 120  # The server stops if a chore keeps failing for half a minute.
_IDLE_SECONDS = 5.0
_log = logging.getLogger("opwire.server")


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
    """Runs the chores from its creation on. `on_failure` is told if one keeps failing."""

    def __init__(
        self,
        pipeline: Pipeline,
        access: Access,
        metrics: Metrics,
        on_failure: Callable[[str], None],
    ) -> None:
        self._pipeline = pipeline
        self._access = access
        self._on_failure = on_failure
        self._watchdogs = {
            "a kernel": _Watchdog(pipeline.launcher),
            "a copy": _Watchdog(pipeline.copiers),
        }
        self._tokens = access.tokens
        self._removed: dict[str, float] = {}  # When each removed tenant's tensors and calls end.
        self._releasing: Future[None] | None = None
        self._released_at: tuple[float, int] | None = None
        self._threads = [files.start() for files in access.files]
        self._chores = [
            self._follow_tenants,
            self._end_removed_tenants,
            self._end_leases,
            self._drop_idle_accounts,
            self._watch_device,
            self._watch_threads,
            self._release_idle_memory,
            metrics.record_running_calls,
        ]
        self._failures: collections.Counter[str] = collections.Counter()
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(self._report_end)

    def watch(self, thread: threading.Thread) -> None:
        """Makes the server stop if this thread dies."""
        self._threads.append(thread)

    def keep_collections_short(self) -> None:
        short = ShortCollections()

        def collect_garbage() -> None:
            short.tick(self._pipeline.idle_seconds)

        self._chores.append(collect_garbage)

    def close(self) -> None:
        self._task.remove_done_callback(self._report_end)
        self._task.cancel()
        for files in self._access.files:
            files.close()

    async def _run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            for chore in self._chores:
                self._attempt(chore)

    def _attempt(self, chore: Callable[[], None]) -> None:
        name = chore.__name__.strip("_")
        try:
            chore()
        except Exception as error:
            self._failures[name] += 1
            if self._failures[name] == 1:
                _log.exception("housekeeping failed to %s", name)
            if self._failures[name] == _FAILURES_IN_A_ROW:
                self._on_failure(f"housekeeping keeps failing to {name}: {error!r}")
        else:
            del self._failures[name]

    def _report_end(self, task: asyncio.Task[None]) -> None:
        cause = "it was cancelled" if task.cancelled() else repr(task.exception())
        self._on_failure(f"housekeeping has ended: {cause}")

    def _follow_tenants(self) -> None:
        """After a reload, renews the leases of tenants whose tokens changed, and notes removals.

        The file may have been read while it was half written, which would have kept valid clients
        from renewing. So nothing of theirs ends until a whole lease's time has passed.
        """
        before, self._tokens = self._tokens, self._access.tokens
        if before is self._tokens:
            return
        store, changed = self._pipeline.store, before.items() ^ self._tokens.items()
        store.renew_all({tenant.name for _, tenant in changed})
        end = asyncio.get_running_loop().time() + store.lease_seconds
        removed = self._pipeline.ledger.accounts.keys() - {t.name for t in self._tokens.values()}
        self._removed = {name: self._removed.get(name, end) for name in removed}

    def _end_removed_tenants(self) -> None:
        now, pipeline = asyncio.get_running_loop().time(), self._pipeline
        for name in [name for name, end in self._removed.items() if end < now]:
            del self._removed[name]
            if (account := pipeline.ledger.accounts.get(name)) is None:
                continue
            calls = [call for call in pipeline.calls if call.account is account]
            for call in calls:
                pipeline.cancel(call, "the call was cancelled, because its tenant was removed")
            pipeline.store.free_all(account)
            fields = {"tenant": name, "cancelled_calls": len(calls)}
            _log.warning("ended what a removed tenant had", extra={"fields": fields})

    def _end_leases(self) -> None:
        now = asyncio.get_running_loop().time()
        self._pipeline.store.end_leases(lambda lease: lease.expires < now)

    def _drop_idle_accounts(self) -> None:
        self._pipeline.ledger.drop_idle_accounts()

    def _watch_device(self) -> None:
        launcher, limit = self._pipeline.launcher, self._pipeline.settings.hang_limit
        for work, watchdog in self._watchdogs.items():
            if watchdog.tick() >= limit and not launcher.stuck:
                self._pipeline.on_fault(f"{work} has not returned in {limit:g} s (--hang-limit)")
                launcher.give_up()

    def _watch_threads(self) -> None:
        launcher = self._pipeline.launcher
        for thread in (*launcher.threads, *self._threads):
            if not thread.is_alive():
                self._on_failure(f"the thread {thread.name} has died")
                if thread in launcher.threads:
                    launcher.give_up()

    def _release_idle_memory(self) -> None:
        pipeline = self._pipeline
        state = pipeline.admission.last_release, pipeline.ledger.remote_bytes
        quiet = not pipeline.ledger.reserved and time.monotonic() - state[0] > _IDLE_SECONDS
        if self._releasing is not None:
            self._check_release(self._releasing)
        elif quiet and state != self._released_at:
            self._released_at = state
            self._releasing = pipeline.copiers.submit(pipeline.engine.device.release_idle_memory)

    def _check_release(self, release: Future[None]) -> None:
        if release.done():
            self._releasing = None
            try:
                release.result()
            except DeviceFaultError as fault:
                self._pipeline.on_fault(str(fault))
