"""What `Client` and `AsyncClient` share. It does no I/O."""

import copy
from typing import NoReturn, Self, Unpack

from opwire._connection import Connection
from opwire._endpoint import TLS, Endpoint
from opwire._options import OptionChanges, Options


class BaseClient:
    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        tls: bool | TLS | None = None,
        timeout: float | None = None,
    ) -> None:
        """Connects at the first call.

        `address` defaults to OPWIRE_ADDRESS, then localhost:50051, and `token` to OPWIRE_TOKEN.
        `timeout` bounds each whole call, retries included, in seconds.
        """
        self._options = Options().changed({"timeout": timeout})
        self._connection = Connection(Endpoint(address, token, tls))

    def with_options(self, **options: Unpack[OptionChanges]) -> Self:
        """A client with some options changed. It shares this one's connection and tensors."""
        changed = copy.copy(self)
        changed._options = self._options.changed(options)
        return changed

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a client holds a connection and a token, and cannot be pickled; "
            "make a new one in the other process"
        )

    def __repr__(self) -> str:
        return f"<opwire.{type(self).__name__}: {self._connection.endpoint.target}>"
