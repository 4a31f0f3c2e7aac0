"""The threads on which calls run when their caller's own thread will not do.

Ctrl-C can raise on the main thread between any two steps. Inside gRPC that leaves a lock held, and
later calls hang. So the main thread only hands work over and waits, using built-in steps that
cannot be cut in half. An event loop's thread hands work over too, because it must not block.
"""

import _thread
import asyncio
import collections
import contextlib
import functools
import itertools
import math
import os
import queue
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")

# The most async calls that run on threads at once. Further ones wait their turn.
_MAX_AWAITED_CALLS = 128
# The main thread waits in steps, since a signal delivered to another thread would not wake it.
SIGNAL_CHECK_SECONDS = 0.2


class _Job(Generic[_Result]):
    _result: _Result

    def __init__(self, work: Callable[[], _Result], announce: Callable[[], object]) -> None:
        self.announce = announce
        self._work = work
        self._failure: BaseException | None = None

    def run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as failure:
            self._failure = failure
        del self._work, self  # A failure's traceback has this frame, and must not lead back here.

    def outcome(self) -> _Result:
        """Returns or raises the outcome and forgets it, so the job keeps no remote tensor alive."""
        if self._failure is None:
            result: _Result = vars(self).pop("_result")
            return result
        try:
            raise self._failure
        finally:
            self._failure = None


class _Pool:
    """A thread pool. Unlike ThreadPoolExecutor, it still works after the main thread has ended."""

    def __init__(self, max_threads: float) -> None:
        self._max_threads = max_threads
        self._started = itertools.count()
        self._idle: list[None] = []  # One entry for each thread that is free.
        self._jobs: queue.SimpleQueue[_Job[Any]] = queue.SimpleQueue()

    def submit(self, job: _Job[Any]) -> None:
        if not sys.is_finalizing() and self._find_thread():
            self._jobs.put(job)
        else:  # Python is exiting, and runs no other thread.
            job.run()
            job.announce()

    def _find_thread(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            if next(self._started) < self._max_threads:
                try:
                    _thread.start_new_thread(self._serve, ())  # Thread.start would take locks.
                except RuntimeError:
                    return False
        return True

    def _serve(self) -> None:
        while True:
            job = self._jobs.get()
            job.run()
            self._idle.append(None)
            job.announce()
            del job


@functools.cache
def _pool(process: int, limited: bool) -> _Pool:
    """One pool for each process id, since a forked child has none of its parent's threads."""
    return _Pool(_MAX_AWAITED_CALLS if limited else math.inf)


def in_background(work: Callable[[], object]) -> None:
    _pool(os.getpid(), False).submit(_Job(work, lambda: None))


def off_main_thread(
    work: Callable[[], _Result], cancel: Callable[[], None] = lambda: None
) -> _Result:
    """Runs `work`, on another thread if this is the main one. An interrupt calls `cancel`."""
    if threading.get_ident() != threading.main_thread().ident:
        return work()
    running = threading.Lock()
    running.acquire()
    job = _Job(work, running.release)
    try:
        _pool(os.getpid(), False).submit(job)
        while not running.acquire(True, SIGNAL_CHECK_SECONDS):
            pass
        return job.outcome()
    except BaseException:
        cancel()
        raise
    finally:
        del job  # Otherwise a notebook's last traceback would keep an interrupted call's results.


async def off_event_loop(work: Callable[[], _Result], *, in_turn: bool = False) -> _Result:
    """Runs `work` on another thread. With `in_turn`, it may wait for one of a limited pool."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def announce() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(done.set)

    job = _Job(work, announce)
    try:
        _pool(os.getpid(), in_turn).submit(job)
        await done.wait()
        return job.outcome()
    finally:
        del job


class _Resolver:
    """Wakes an event loop once for all the futures that become ready before it looks."""

    def __init__(self) -> None:
        self._ready: collections.deque[asyncio.Future[None]] = collections.deque()
        self._loop_is_told = False

    def add(self, future: asyncio.Future[None]) -> None:
        self._ready.append(future)
        if not self._loop_is_told:
            self._loop_is_told = True
            try:
                future.get_loop().call_soon_threadsafe(self._resolve)
            except RuntimeError:  # The loop has closed.
                self._ready.clear()
                self._loop_is_told = False

    def _resolve(self) -> None:
        self._loop_is_told = False
        while self._ready:
            if not (future := self._ready.popleft()).done():
                future.set_result(None)


_resolvers: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Resolver] = (
    weakref.WeakKeyDictionary()
)


def resolve_soon(loop: asyncio.AbstractEventLoop) -> Callable[[asyncio.Future[None]], None]:
    """A function with which any thread can resolve a future of this loop."""
    if (resolver := _resolvers.get(loop)) is None:
        resolver = _resolvers[loop] = _Resolver()
    return resolver.add
