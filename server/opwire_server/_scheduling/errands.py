"""Parts of jobs that cannot pause, and so run on other threads: references and plug-ins."""

import contextvars
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from opwire_kernels.devices.turns import Mark
from opwire_server._scheduling.ledger import Account

# Enough that one slow errand does not hold up a tenant's others, and too few to take every core.
THREADS_PER_TENANT = 4


class Errand:
    def __init__(self, function: Callable[[], Any], mark: Callable[[], Mark]) -> None:
        self.future: Future[None] = Future()  # Cancelled if it never started.
        self.start: Mark | None = None  # Of the time that no turn covers.
        self.end: Mark | None = None
        self._function: Callable[[], Any] | None = function
        self._mark = mark
        self._context = contextvars.copy_context()
        self._result: Any = None
        self._failure: Exception | None = None

    def run(self) -> None:
        try:
            assert self._function is not None
            self.start = self._mark()
            try:
                self._result = self._context.run(self._function)
            finally:
                self.end = self._mark()
        except Exception as failure:
            self._failure = failure
        self._function = None  # It holds tensors, and the thread may hold this beyond the job.

    def outcome(self) -> Any:
        try:
            if self._failure is not None:
                raise self._failure
            return self._result
        finally:
            self._function = self._result = self._failure = None


class ErrandThreads:
    """Threads are kept, because CuPy makes a cuBLAS handle for each new one."""

    def __init__(self) -> None:
        self._pools: weakref.WeakKeyDictionary[Account, ThreadPoolExecutor] = (
            weakref.WeakKeyDictionary()
        )

    def start(self, errand: Errand, account: Account) -> None:
        if account not in self._pools:
            self._pools[account] = ThreadPoolExecutor(THREADS_PER_TENANT, "opwire-errand")
        errand.future = self._pools[account].submit(errand.run)

    def close(self, *, wait: bool) -> None:
        for pool in list(self._pools.values()):
            pool.shutdown(wait, cancel_futures=True)
