"""The threads that move data to and from the device while the launcher runs other calls."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_THREADS = 2


class Copiers:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, "opwire-copy")
        self._busy_since: dict[int, float] = {}  # By thread.

    @property
    def progress(self) -> float | None:
        """When the oldest running copy began, or None. It stays the same if a copy hangs."""
        return min(self._busy_since.copy().values(), default=None)

    def submit(self, function: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        return self._pool.submit(self._watched, function, *arguments)

    def close(self, *, wait: bool) -> None:
        self._pool.shutdown(wait=wait, cancel_futures=True)

    def _watched(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        self._busy_since[threading.get_ident()] = time.monotonic()
        try:
            return function(*arguments)
        finally:
            del self._busy_since[threading.get_ident()]
