"""Long work on the event loop, done a few milliseconds at a time."""

import asyncio
import time

_STINT_SECONDS, _PAUSE_SECONDS = 0.002, 0.001


class Stints:
    """A pause is a real sleep, because the launcher needs the GIL too.

    Another thread would not help: the launcher would have to wait for its GIL at every step.
    """

    def __init__(self) -> None:
        self._end = time.monotonic() + _STINT_SECONDS

    async def pause_if_due(self) -> None:
        if time.monotonic() > self._end:
            await asyncio.sleep(_PAUSE_SECONDS)
            self._end = time.monotonic() + _STINT_SECONDS
