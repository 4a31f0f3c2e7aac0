"""Where compiled kernels are kept between runs."""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

import platformdirs


@functools.cache
def cache_folder() -> Path:
    """OPWIRE_CACHE_DIR or the user's cache folder; on a read-only system, a temporary one."""
    folder = Path(os.environ.get("OPWIRE_CACHE_DIR") or platformdirs.user_cache_dir("opwire"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="opwire-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
