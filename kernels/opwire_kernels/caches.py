"""Where compiled kernels are kept between runs.

Each entry is a file named by a hash of its inputs, so processes and versions can share the folder
without locks. If the cache fails, the kernel is compiled again.
"""

import atexit
import contextlib
import functools
import hashlib
import logging
import os
import shutil
import tempfile
import time
import uuid
from pathlib import Path

import platformdirs

_log = logging.getLogger("opwire.cache")

_UNUSED_SECONDS = 30 * 24 * 3600
_CHECKSUM_BYTES = hashlib.sha256().digest_size

read_errors: list[str] = []
write_errors: list[str] = []


def load(identity: str) -> bytes | None:
    """What was saved under `identity`, unless it is missing or damaged."""
    path = _entry(identity)
    try:
        stored = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        _report(read_errors, f"cannot read from the cache ({error}); compiling again")
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(identity, content):
        _report(read_errors, f"the cache has a damaged entry ({path}); compiling again")
        return None
    with contextlib.suppress(OSError):  # A read-only cache is still of use.
        os.utime(path)
    return content


def save(identity: str, content: bytes) -> None:
    path = _entry(identity)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")  # Others must never see half a file.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_unused(path.parent)
        draft.write_bytes(_checksum(identity, content) + content)
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        problem = f"cannot write to the cache in {path.parent} ({error})"
        _report(write_errors, f"{problem}; the next start will compile too. Set OPWIRE_CACHE_DIR")


@functools.cache
def cache_folder() -> Path:
    """A writable folder: the cache's own, or a temporary one if that is read-only."""
    folder = _chosen_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="opwire-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _chosen_folder() -> Path:
    return Path(os.environ.get("OPWIRE_CACHE_DIR") or platformdirs.user_cache_dir("opwire"))


def _entry(identity: str) -> Path:
    return _chosen_folder() / "compiled" / f"opwire-{hashlib.sha256(identity.encode()).hexdigest()}"


def _checksum(identity: str, content: bytes) -> bytes:
    return hashlib.sha256(identity.encode() + content).digest()


@functools.cache  # Once in a process is enough.
def _remove_unused(folder: Path) -> None:
    for path in folder.glob("opwire-*"):
        with contextlib.suppress(OSError):  # Another process may be doing the same.
            if time.time() - path.stat().st_mtime > _UNUSED_SECONDS:
                path.unlink()


def _report(errors: list[str], message: str) -> None:
    """Logs only the first error of a kind, or a full disk would log a line for each kernel."""
    if not errors:
        _log.warning("%s", message)
    errors.append(message)
