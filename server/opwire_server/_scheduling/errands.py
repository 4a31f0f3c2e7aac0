"""Parts of jobs that cannot pause, and so run on other threads.

References and plug-ins run here. Codecs have their own kind of errand, in codec_pool.py.
"""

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
    """What a job waits for while others have the device."""

    def __init__(self) -> None:
        # A FunctionErrand replaces it with its executor's, which can be cancelled before it starts.
        self.future: Future[None] = Future()
        self.future.set_running_or_notify_cancel()
        # The job's next turn is charged for the time from `start` to `end`.
        self.start: Mark | None = None
        self.end: Mark | None = None
        self._result: Any = None
        self._failure: Exception | None = None

    @property
    def failed(self) -> bool:
        return self._failure is not None

    def fail(self, failure: Exception) -> None:
        """Records a failure, unless there is one already."""
        self._failure = self._failure or failure

    def outcome(self) -> Any:
        try:
            if self._failure is not None:
                raise self._failure
            return self._result
        finally:
            self._result = self._failure = None


class FunctionErrand(Errand):
    def __init__(self, function: Callable[[], Any], mark: Callable[[], Mark]) -> None:
        super().__init__()
        self._function: Callable[[], Any] | None = function
        self._mark = mark
        self._context = contextvars.copy_context()

    def run(self) -> None:
        try:
            assert self._function is not None
            self.start = self._mark()
            try:
                self._result = self._context.run(self._function)
            finally:
                self.end = self._mark()
        except Exception as failure:
            self.fail(failure)
        # The function holds tensors, and the thread may keep this errand after the job has ended.
        self._function = None

    def outcome(self) -> Any:
        self._function = None  # In case the errand was cancelled before `run`.
        return super().outcome()


class ErrandThreads:
    """Each tenant's threads. They are reused, since CuPy makes a cuBLAS handle for each new one."""

    def __init__(self) -> None:
        self._pools: weakref.WeakKeyDictionary[Account, ThreadPoolExecutor] = (
            weakref.WeakKeyDictionary()
        )

    def start(self, errand: FunctionErrand, account: Account) -> None:
        if account not in self._pools:
            self._pools[account] = ThreadPoolExecutor(THREADS_PER_TENANT, "opwire-errand")
        errand.future = self._pools[account].submit(errand.run)

    def close(self, *, wait: bool) -> None:
        for pool in list(self._pools.values()):
            pool.shutdown(wait, cancel_futures=True)
