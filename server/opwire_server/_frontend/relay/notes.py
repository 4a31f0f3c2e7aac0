"""What the server and its relay process tell each other."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import grpc

from opwire_server._auth.credentials import Pems

PORT = 0  # In place of an RPC's number, for a note about the whole port.
BEAT_SECONDS = 1.0
Metadata: TypeAlias = Sequence[tuple[str, str | bytes]]

# From the server. It also sends `Pems` by themselves, when the TLS files have changed.


class Listen(NamedTuple):
    address: str
    pems: Pems | None
    server_arguments: dict[str, Any]
    service: str
    methods: list[str]


class Stop(NamedTuple):
    grace_seconds: float


class Read(NamedTuple):
    """The answer is `Request`, `NoRequest` or `Stalled`."""

    stall_seconds: float


class Reply(NamedTuple):
    """Carries a message. The answer is `Stalled`, or `Written`, and then the RPC succeeds."""

    stall_seconds: float | None


class Abort(NamedTuple):
    """Interrupts a read or a reply."""

    code: grpc.StatusCode
    details: str
    trailers: Metadata


INTERNAL_ERROR = Abort(grpc.StatusCode.INTERNAL, "the server failed; its log has the details", ())


# From the relay.


class Listening(NamedTuple):
    port: int


class CannotListen(NamedTuple):
    why: str


class Beat:
    """Shows that the relay's event loop is running."""


class Opened(NamedTuple):
    method: str
    metadata: Metadata
    peer: str
    auth_context: dict[str, Any]
    deadline: float | None  # By `time.monotonic`, which processes share.


class Request:
    """Carries a message."""


class NoRequest:
    """The client sent none, or gRPC refused it."""


class Written:
    """gRPC has handed the whole reply to the network."""


class Stalled:
    """The client took too long over its request or the reply. The server must now abort."""


class Ended:
    """The client has taken the outcome, or gone."""
