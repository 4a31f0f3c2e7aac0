"""What the transport is given to send."""

import dataclasses
import secrets
from collections.abc import Callable
from typing import TypeAlias

from opwire._transport.leases import Lease
from opwire._wire import messages
from opwire._wire.tensors import Array

Progress: TypeAlias = Callable[[int, int], object]


@dataclasses.dataclass
class ResultSize:
    """The size of the results that travel back. Calls that repeat a program share one of these."""

    nbytes: int | None  # None if the client cannot predict it, until a server has said.


class Request:
    """A program, with the data of its inputs."""

    serialized: bytes  # An ExecuteRequest without the data.
    result_size: ResultSize

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.input_bytes = 0
        self.leases: list[Lease] = []  # The leases of its remote inputs.
        self.keeps = False  # Whether a result is to become a remote tensor.
        # A SharedCall that a quick call began, and that the next attempt takes over.
        self.begun: object = None

    @property
    def message(self) -> messages.ExecuteRequest:
        """Parses a new copy of the request."""
        return messages.ExecuteRequest.FromString(self.serialized)

    def keep_under(self, lease: Lease) -> str:
        """Puts the lease and a new request id into the request, and returns that id."""
        message = self.message
        message.lease, message.request_id = lease.id, secrets.token_hex(16)
        self.serialized = message.SerializeToString()
        return message.request_id
