"""Lets a server's event loop have the GIL beside threads that take many tiny steps.

Python asks a thread to hand the GIL over only after it has held it for milliseconds. One that lets
go for a moment in every step, as NumPy and codecs do, is never asked, and takes it straight back.
"""

import time

_PERIOD_SECONDS, _REST_SECONDS = 0.01, 0.001


def rest_if_due() -> None:
    """Sleeps through the first part of each period, so that all threads rest at the same time."""
    if (rest := _REST_SECONDS - time.monotonic() % _PERIOD_SECONDS) > 0:
        time.sleep(rest)
