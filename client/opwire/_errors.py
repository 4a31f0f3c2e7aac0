"""The exceptions that callers see, and the one place where gRPC's become them."""

# ruff: noqa: N818 - the classes are named after gRPC's status codes

import enum
import re
from typing import Any

import grpc

from opwire._wire import messages
from opwire._wire.status import read_trailer, report_in


class Unsent(enum.Enum):
    """Why a call never reached a server."""

    NOBODY_LISTENS = enum.auto()
    NOT_READY = enum.auto()  # The replicas that answer fail their health checks.
    NO_CONNECTION = enum.auto()  # Any other cause, such as an unknown name or a failed handshake.


class Error(Exception):
    """Base of opwire's errors.

    `reason` is the server's stable name for the cause, and `call_id` finds the call in its log.
    Both are empty if the error did not come from a server.
    """

    reason: str = ""
    call_id: str = ""
    _unsent: Unsent | None = None
    _report = b""  # A CallReport, if the call asked for one. Serialized, so that it can be pickled.
    _by_proxy = False  # Whether the error looks as if a proxy refused or cut the call.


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


class Cancelled(Error):
    """Someone ended the call with `opwire cancel`, or removed its tenant. It is not retried."""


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
    grpc.StatusCode.ABORTED: Cancelled,
    grpc.StatusCode.UNAVAILABLE: Unavailable,
    grpc.StatusCode.CANCELLED: Unavailable,  # What a server that is stopping does to a call.
    grpc.StatusCode.UNIMPLEMENTED: Unimplemented,
}
# Advice for errors that come from gRPC itself, whose own text would not help.
_ADVICE: dict[type[Error], str] = {
    Unavailable: (
        "no answer from an opwire server at {address}. Check that `opwire-server` runs there, "
        "and that both sides agree on TLS"
    ),
    DeadlineExceeded: "the call to {address} did not finish within its timeout",
    Unimplemented: "what answers at {address} is not an opwire server, or is too old for this call",
}
_CODES = {code.value[0]: code for code in grpc.StatusCode}

# Only the text of gRPC's error tells whether a call was sent, and what a proxy did to it.
_NOT_SENT = re.compile(
    r"failed to connect to all addresses|connections to all backends failing"
    r"|errors resolving|DNS resolution failed|empty address list"
)
_HTTP_STATUS = re.compile(r"http2 header with status: (\d+)")
_CUT_SHORT = re.compile(r"RST_STREAM|END_STREAM|^Stream removed$")
_NO_HTTP_2 = re.compile(r"http1\.x server|NO_APPLICATION_PROTOCOL|selected ALPN")

_CHECK_ROUTE = (
    "Check that `opwire-server` runs, and that the proxy sends every path to it over HTTP/2 "
    "(nginx: grpc_pass; haproxy: proto h2)"
)
_CHECK_ACCESS = "Check the proxy's own access rules"
_RAISE_SIZE = "its limit on a request's size (nginx: client_max_body_size 0)"
_RAISE_RATE = "its limit on requests (nginx: limit_req, limit_conn; haproxy: http-request deny)"
_RAISE_TIMEOUTS = (
    "its timeouts (nginx: grpc_read_timeout, grpc_send_timeout, client_body_timeout; "
    "haproxy: timeout server, timeout client)"
)
_PROXY_STATUSES: dict[int, tuple[type[Error], str]] = {
    401: (Unauthenticated, _CHECK_ACCESS),
    403: (Unauthenticated, _CHECK_ACCESS),
    404: (Unimplemented, _CHECK_ROUTE),
    408: (Unavailable, f"Raise {_RAISE_TIMEOUTS}"),
    413: (ResourceExhausted, f"Lift {_RAISE_SIZE}"),
    429: (Unavailable, f"Call less often, or raise {_RAISE_RATE}"),
    503: (Unavailable, f"{_CHECK_ROUTE}, or raise {_RAISE_RATE}"),
    504: (Unavailable, f"Raise {_RAISE_TIMEOUTS}"),
}


def from_grpc(failure: Any, address: str) -> Error:
    status, info = read_trailer(failure.trailing_metadata())
    if not info.reason:
        text = failure.details() or failure.code().name
        error = _from_elsewhere(failure.code(), text, address)
        error._unsent = _why_unsent(text) if isinstance(error, Unavailable) else None
        error._by_proxy = bool(_HTTP_STATUS.search(text) or _CUT_SHORT.search(text))
        return error
    # The trailer is the server's own. gRPC's code and text may be those of a proxy's reset.
    code = _CODES.get(status.code, failure.code())
    call_id = info.metadata.get("call_id", "")
    return _from_server(code, status.message, info.reason, call_id, report_in(status))


def from_failure(failure: messages.Failure) -> Error:
    """Makes the error of a call that failed on a held stream."""
    code = _CODES.get(failure.code, grpc.StatusCode.INTERNAL)
    report = failure.report.SerializeToString()
    return _from_server(code, failure.message, failure.reason, failure.call_id, report)


def timed_out(address: str) -> Error:
    return DeadlineExceeded(_ADVICE[DeadlineExceeded].format(address=address))


def _from_server(
    code: grpc.StatusCode, message: str, reason: str, call_id: str, report: bytes
) -> Error:
    error = _CLASSES.get(code, Internal)(message)
    error.reason, error.call_id, error._report = reason, call_id, report
    return error


def _why_unsent(text: str) -> Unsent | None:
    if not _NOT_SENT.search(text):
        return None
    if "backend unhealthy" in text:
        return Unsent.NOT_READY
    # A missing local socket gives "No such file".
    nobody_listens = "refused" in text or "No such file" in text
    return Unsent.NOBODY_LISTENS if nobody_listens else Unsent.NO_CONNECTION


def _from_elsewhere(code: grpc.StatusCode, text: str, address: str) -> Error:
    """An error that gRPC or a proxy made."""
    kind = _CLASSES.get(code, Internal)
    if answered := _HTTP_STATUS.search(text):
        status = int(answered[1])
        kind, remedy = _PROXY_STATUSES.get(status, (Unavailable, _CHECK_ROUTE))
        return kind(f"a proxy or web server at {address} answered with HTTP {status}. {remedy}")
    if kind in (Internal, Unavailable) and _CUT_SHORT.search(text):
        return Unavailable(
            f"the call to {address} was cut short, by a server that stopped or by a proxy. "
            f"For a proxy, lift {_RAISE_SIZE} and raise {_RAISE_TIMEOUTS} (gRPC: {text})"
        )
    if kind is Unavailable and _NO_HTTP_2.search(text):
        return Unavailable(
            f"what answers at {address} does not speak HTTP/2, or only with TLS. Check the port "
            f"and tls=, and on a proxy turn HTTP/2 on (nginx: http2; haproxy: alpn h2) "
            f"(gRPC: {text})"
        )
    if _why_unsent(text) is Unsent.NOT_READY:
        return Unavailable(
            f"every server that answers at {address} says that it is not ready: it is still "
            f"compiling its kernels, is shutting down, or its device is broken (gRPC: {text})"
        )
    if kind in _ADVICE:
        return kind(f"{_ADVICE[kind].format(address=address)} (gRPC: {text})")
    return kind(text)
