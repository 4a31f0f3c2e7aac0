"""The last release's source, taken from git's history, to compare today's code with."""

import io
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

from opwire_kernels.caches import cache_folder
from tests.support.servers import ServerProcess

COMMIT = "3661cb76096ab05cd57c1a3dc73dceec15201c2d"
_CHECKOUT = Path(__file__).parents[2]
# An installed opwire must not stand in for the one that is meant.
_SERVE = """
import opwire_server
assert opwire_server.__file__.startswith({tree!r}), opwire_server.__file__
import tests.support.quick_server
"""


class ReleaseMissingError(Exception):
    """The history is not there, as in a shallow clone or a source archive."""


def released_tree() -> Path:
    """The release's whole tree. It is unpacked once, under the cache folder, so do not edit it."""
    tree = cache_folder() / "releases" / COMMIT
    if tree.is_dir():
        return tree
    tree.parent.mkdir(exist_ok=True)
    # Unpacked beside its place and then renamed, so that no other process sees half of it.
    with tempfile.TemporaryDirectory(dir=tree.parent) as scratch:
        unpacked = Path(scratch) / "tree"
        with tarfile.open(fileobj=io.BytesIO(_archive())) as archive:
            archive.extractall(unpacked, filter="data")
        try:
            unpacked.rename(tree)
        except OSError:
            if not tree.is_dir():  # Otherwise another process was first.
                raise
    return tree


def server_of(tree: Path, *flags: object) -> ServerProcess:
    """A quick server that runs the code of this tree: the released one, or the checkout."""
    path = os.pathsep.join(str(tree / part) for part in (".", "client", "server", "kernels"))
    command = ["-P", "-c", _SERVE.format(tree=str(tree))]
    return ServerProcess(*flags, command=command, PYTHONPATH=path)


def _archive() -> bytes:
    command = ["git", "-C", str(_CHECKOUT), "archive", COMMIT]
    try:
        return subprocess.run(command, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        message = f"the released commit, {COMMIT[:7]}, needs git and the project's full history"
        raise ReleaseMissingError(message) from error
