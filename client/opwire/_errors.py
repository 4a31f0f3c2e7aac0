"""The exceptions that callers see, and the one place where gRPC's become them."""

# ruff: noqa: N818 - the classes are named after gRPC's status codes

from typing import Any

import grpc

from opwire._wire.status import error_info


class Error(Exception):
    """Base of opwire's errors.

    `reason` is the server's stable name for the cause, and `call_id` finds the call in its log.
    Both are empty if the error did not come from a server.
    """

    reason: str = ""
    call_id: str = ""


class InvalidArgument(Error, ValueError):
    """The call breaks a rule, and would fail again."""


class Unauthenticated(Error):
    """The server does not accept the token or certificate."""


class NotFound(Error):
    """A remote tensor is gone."""


class ResourceExhausted(Error):
    """The call is beyond a limit, or the server stayed too busy for it."""


class DeadlineExceeded(Error):
    """The timeout passed, or a transfer stalled."""


class Unavailable(Error):
    """No server answered, or the connection was lost."""


class Unimplemented(Error):
    """The server is too old for this call, or is not an opwire server."""


class Internal(Error):
    """A fault in the server."""


_CLASSES: dict[grpc.StatusCode, type[Error]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgument,
    grpc.StatusCode.UNAUTHENTICATED: Unauthenticated,
    grpc.StatusCode.PERMISSION_DENIED: Unauthenticated,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.RESOURCE_EXHAUSTED: ResourceExhausted,
    grpc.StatusCode.DEADLINE_EXCEEDED: DeadlineExceeded,
    grpc.StatusCode.UNAVAILABLE: Unavailable,
    grpc.StatusCode.CANCELLED: Unavailable,  # What a server that is stopping does to a call.
    grpc.StatusCode.UNIMPLEMENTED: Unimplemented,
}
# For errors that come from gRPC itself, whose words alone would not help.
_ADVICE: dict[type[Error], str] = {
    Unavailable: (
        "no answer from an opwire server at {address}. Check that `opwire-server` runs there, "
        "and that both sides agree on TLS"
    ),
    DeadlineExceeded: "the call to {address} did not finish within its timeout",
    Unimplemented: "what answers at {address} is not an opwire server, or is too old for this call",
}


def from_grpc(failure: Any, address: str) -> Error:
    kind = _CLASSES.get(failure.code(), Internal)
    info = error_info(failure.trailing_metadata())
    message = failure.details() or failure.code().name
    if not info.reason and kind in _ADVICE:
        message = f"{_ADVICE[kind].format(address=address)} (gRPC: {message})"
    error = kind(message)
    error.reason = info.reason
    error.call_id = info.metadata.get("call_id", "")
    return error
