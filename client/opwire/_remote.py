"""What the blocking and the async remote tensors share."""

from __future__ import annotations

import contextlib
import math
import sys
import weakref
from typing import Any, NoReturn

from opwire._errors import Error
from opwire._options import Options
from opwire._transport.attempts import Attempts
from opwire._transport.connection import Connection
from opwire._transport.leases import Lease
from opwire._wire import messages
from opwire._wire.tensors import DType, dtype_from_code


class _Claim:
    """Shared by a remote tensor and the calls that use it. The last to drop it frees the tensor."""


class Remote:
    def __init__(
        self, connection: Connection, options: Options, lease: Lease, output: messages.Output
    ) -> None:
        self._connection = connection
        self._options = options
        self._lease = lease
        self._handle = output.handle
        self._shape = tuple(output.type.shape)
        self._dtype_code = output.type.dtype
        self._claim: _Claim | None = _Claim()
        release = weakref.finalize(self._claim, lease.free_later, output.handle)
        release.atexit = False  # Ending the lease frees everything at once.

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return dtype_from_code(self._dtype_code)

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * self.dtype.itemsize

    @property
    def _freed(self) -> bool:
        return self._claim is None or self._connection.closed

    def _free(self) -> None:
        if not self._freed and not sys.is_finalizing():
            self._claim = None
            with contextlib.suppress(Error):  # On failure, the release stays queued for later.
                self._connection.flush_releases(Attempts(self._options.timeout))

    def __repr__(self) -> str:
        state = ", freed" if self._freed else ""
        return f"<opwire.{type(self).__name__}: {self.dtype} {self.shape}{state}>"

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a remote tensor's data is on the server; download it with .numpy()")

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a remote tensor belongs to its client, and cannot be pickled or copied; "
            "pass on its .numpy() instead"
        )
