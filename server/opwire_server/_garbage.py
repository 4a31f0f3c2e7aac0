"""Keeps the pauses of Python's garbage collector short.

A collection stops every thread, and visits every object that is not frozen. Cached plans and remote
tensors can be hundreds of thousands of objects, which take tenths of a second. So collect often,
and freeze the survivors before they are many.

A frozen object is still freed when its last reference goes, so only a frozen cycle stays. Calls
leave next to none, but a plug-in may. A rare collection of everything finds those.
"""

import gc
import time

_LONGEST_SECONDS = 0.002  # A collection that takes longer has too many objects.
# Everything is collected once the server has been idle so long, or at the latest after this delay.
_IDLE_SECONDS, _LONGEST_DELAY_SECONDS = 30.0, 3600.0


class ShortCollections:
    """It acts on the whole process, so it is not for a server inside someone else's program."""

    def __init__(self) -> None:
        self._frozen_since: float | None = None
        gc.freeze()  # What the imports and the compilers have left.

    def tick(self, idle_seconds: float) -> None:
        """Call it a few times a second, so that new objects cannot pile up."""
        now, since = time.monotonic(), self._frozen_since
        if since is None or (idle_seconds < _IDLE_SECONDS and now - since < _LONGEST_DELAY_SECONDS):
            self._collect_what_is_not_frozen()
        else:
            self._collect_everything()

    def _collect_what_is_not_frozen(self) -> None:
        start = time.thread_time()
        gc.collect()
        if time.thread_time() - start > _LONGEST_SECONDS:
            gc.freeze()
            self._frozen_since = self._frozen_since or time.monotonic()

    def _collect_everything(self) -> None:
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        self._frozen_since = None
