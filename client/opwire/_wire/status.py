"""The stable reasons of errors, and the trailer that carries them."""

import enum
from collections.abc import Iterable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from opwire._wire import messages

_TRAILER = "grpc-status-details-bin"
_DOMAIN = "opwire"
_Code = grpc.StatusCode


class Reason(enum.Enum):
    """docs/protocol.md explains each. Only names travel; the numbers keep the members apart."""

    MALFORMED_REQUEST = 1, _Code.INVALID_ARGUMENT
    BAD_ARGUMENT = 2, _Code.INVALID_ARGUMENT
    NO_ALGORITHM = 3, _Code.INVALID_ARGUMENT
    UNKNOWN_FEATURE = 4, _Code.UNIMPLEMENTED
    BAD_CREDENTIALS = 5, _Code.UNAUTHENTICATED
    UNKNOWN_HANDLE = 6, _Code.NOT_FOUND
    UNKNOWN_LEASE = 7, _Code.NOT_FOUND
    RESULT_NEEDS_STREAM = 8, _Code.RESOURCE_EXHAUSTED
    MEMORY_LIMIT = 9, _Code.RESOURCE_EXHAUSTED
    WORK_LIMIT = 10, _Code.RESOURCE_EXHAUSTED
    COUNT_LIMIT = 11, _Code.RESOURCE_EXHAUSTED
    OUT_OF_MEMORY = 12, _Code.RESOURCE_EXHAUSTED
    OVERLOADED = 13, _Code.RESOURCE_EXHAUSTED
    NOT_READY = 14, _Code.UNAVAILABLE
    DEVICE_FAULT = 15, _Code.UNAVAILABLE
    STALLED = 16, _Code.DEADLINE_EXCEEDED
    EXPIRED = 17, _Code.DEADLINE_EXCEEDED
    INTERNAL = 18, _Code.INTERNAL
    UNKNOWN_MODEL = 19, _Code.NOT_FOUND
    UNKNOWN_OPERATOR = 20, _Code.UNIMPLEMENTED
    PLUGIN_FAILED = 21, _Code.INTERNAL
    UNKNOWN_REGION = 30, _Code.NOT_FOUND
    # Not the code CANCELLED: clients take that to mean a stopping server, and retry.
    CANCELLED = 40, _Code.ABORTED
    UNKNOWN_CALL = 41, _Code.NOT_FOUND
    UNKNOWN_TENANT = 42, _Code.NOT_FOUND

    @property
    def code(self) -> grpc.StatusCode:
        return self.value[1]


def trailers(
    reason: Reason, message: str, call_id: str, report: messages.CallReport | None = None
) -> tuple[tuple[str, bytes], ...]:
    status = messages.Status(code=reason.code.value[0], message=message)
    info = messages.ErrorInfo(reason=reason.name, domain=_DOMAIN, metadata={"call_id": call_id})
    for detail in (info,) if report is None else (info, report):
        type_url = f"type.googleapis.com/{detail.DESCRIPTOR.full_name}"
        status.details.add(type_url=type_url, value=detail.SerializeToString())
    return ((_TRAILER, status.SerializeToString()),)


def report_in(status: messages.Status) -> bytes:
    """The serialized CallReport among a status's details, or b""."""
    reports = (each.value for each in status.details if each.type_url.endswith(".CallReport"))
    return next(reports, b"")


def read_trailer(metadata: Iterable[Any] | None) -> tuple[messages.Status, messages.ErrorInfo]:
    """The status and the reason that an opwire server sent. Both are empty if none did."""
    try:
        status = messages.Status.FromString(dict(metadata or ()).get(_TRAILER, b""))
        for detail in status.details:
            if detail.type_url.endswith(".ErrorInfo"):
                info = messages.ErrorInfo.FromString(detail.value)
                if info.domain == _DOMAIN:
                    return status, info
    except DecodeError:
        pass
    return messages.Status(), messages.ErrorInfo()
