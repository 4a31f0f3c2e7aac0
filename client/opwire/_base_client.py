"""What `Client` and `AsyncClient` share. It does no I/O."""

import copy
from typing import Self, Unpack

from opwire._options import OptionChanges, Options
from opwire._transport.connection import Connection
from opwire._transport.endpoint import TLS, Endpoint


class BaseClient:
    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        tls: bool | TLS | None = None,
        timeout: float | None = None,
    ) -> None:
        """Connects at the first call.

        `address` defaults to OPWIRE_ADDRESS, then localhost:50051, `token` to OPWIRE_TOKEN, and
        `tls` to OPWIRE_TLS and the variables for its files.
        `timeout` bounds each whole call, retries included, in seconds.
        """
        self._options = Options().changed({"timeout": timeout})
        self._connection = Connection(Endpoint(address, token, tls))

    def with_options(self, **options: Unpack[OptionChanges]) -> Self:
        """A client with some options changed. It shares this one's connection and tensors."""
        changed = copy.copy(self)
        changed._options = self._options.changed(options)
        return changed

    def __repr__(self) -> str:
        return f"<opwire.{type(self).__name__}: {self._connection.endpoint.target}>"
