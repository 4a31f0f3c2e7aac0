"""Turns whatever a plug-in's code raises into a failure of one call."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

from opwire_kernels.errors import KernelError, OutOfMemoryError, PluginError


@contextlib.contextmanager
def contained(role: str, source: str) -> Iterator[None]:
    """`role` says which of the plug-in's functions runs inside, and `source` is its file."""
    try:
        yield
    except KernelError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{role} ran out of memory: {error}") from error
    except BaseException as error:  # Even sys.exit() must not end a thread of the server.
        raise PluginError(f"{role} raised {describe(error, source)}") from error


def describe(error: BaseException, source: str) -> str:
    """Such as "KeyError at acme.py:12: 'size'". The line is the last one in `source`."""
    lines = [
        line
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == source
    ]
    place = f" at {Path(source).name}:{lines[-1]}" if lines else ""
    return f"{type(error).__name__}{place}: {error}"
