"""Files that are read again when they change."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from opwire_server._errors import StartError

_Parsed = TypeVar("_Parsed")

_RELOAD_SECONDS = 1.0
_SLOW_SECONDS = 5.0
_log = logging.getLogger("opwire.server")


class Watched(Generic[_Parsed]):
    """The parsed content of some files, kept up to date.

    It compares bytes and not modification times, because Kubernetes updates a Secret by swapping a
    link. It reads on a thread of its own, since a file system can take any time to answer. `value`
    is replaced whole and never changed, so other threads use it without a lock.
    """

    def __init__(self, paths: Sequence[Path], parse: Callable[..., _Parsed]) -> None:
        """`parse` takes each file's bytes, and raises ValueError."""
        self.on_reload: Callable[[_Parsed], object] = lambda _: None  # Runs on its thread.
        self._paths = paths
        self._parse = parse
        self._label = ", ".join(map(str, paths))
        self._seen: object = None
        self._failed = False
        self._reading_since: float | None = None
        self._closed = threading.Event()
        try:
            self._seen = contents = self._read()
            self.value = parse(*contents)
        except Exception as error:
            raise StartError(f"{self._label}: {error}") from error

    @property
    def broken(self) -> bool:
        since = self._reading_since
        return self._failed or (since is not None and time.monotonic() - since > _SLOW_SECONDS)

    def start(self) -> threading.Thread:
        thread = threading.Thread(target=self._watch, name="opwire-reload", daemon=True)
        thread.start()
        return thread

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(_RELOAD_SECONDS):
            self._reading_since = time.monotonic()
            self._refresh()
            self._reading_since = None

    def _refresh(self) -> None:
        """Reloads changed files. A broken one is logged once, and the old value stays."""
        try:
            contents = self._read()
            if contents == self._seen:
                return
            self._seen = contents
            self.value = self._parse(*contents)
            self.on_reload(self.value)
        except OSError as error:
            if self._seen is not None:
                self._seen = None
                self._report(error)
        except Exception as error:  # Parsers raise more than ValueError, such as RecursionError.
            self._report(error)
        else:
            self._failed = False
            _log.info("reloaded %s", self._label)

    def _read(self) -> list[bytes]:
        if any(path.is_fifo() for path in self._paths):  # Opening a pipe would wait for a writer.
            raise OSError("a pipe cannot be read again")
        return [path.read_bytes() for path in self._paths]

    def _report(self, error: Exception) -> None:
        self._failed = True
        _log.error("keeping the previous %s: %s", self._label, error)
