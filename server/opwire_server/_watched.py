"""Files that are read again when they change."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from opwire_server._errors import StartError

_Parsed = TypeVar("_Parsed")
_log = logging.getLogger("opwire.server")


class Watched(Generic[_Parsed]):
    """Compares content, not times: Kubernetes updates a Secret by swapping a link."""

    def __init__(self, paths: Sequence[Path], parse: Callable[..., _Parsed]) -> None:
        """`parse` takes each file's bytes, and raises ValueError."""
        self._paths = paths
        self._parse = parse
        self._label = ", ".join(map(str, paths))
        self._seen: object = None
        self.broken = False
        try:
            self._seen = contents = self._read()
            self.value = parse(*contents)
        except (OSError, ValueError) as error:
            raise StartError(f"{self._label}: {error}") from error

    def refresh(self) -> bool:
        """Returns whether the value changed. A broken file is only reported, once."""
        try:
            contents = self._read()
            if contents == self._seen:
                return False
            self._seen = contents
            self.value = self._parse(*contents)
        except OSError as error:
            if self._seen is not None:
                self._seen = None
                self._report(error)
        except ValueError as error:
            self._report(error)
        else:
            self.broken = False
            _log.info("reloaded %s", self._label)
            return True
        return False

    def _read(self) -> list[bytes]:
        return [path.read_bytes() for path in self._paths]

    def _report(self, error: Exception) -> None:
        self.broken = True
        _log.error("keeping the previous %s: %s", self._label, error)
