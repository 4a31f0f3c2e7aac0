"""Serializes messages that carry tensor bytes, without protobuf's copies of those bytes.

What is on the wire is ordinary protobuf.
"""

from collections.abc import Iterable, Sequence
from typing import TypeAlias, TypeVar

from google.protobuf.message import DecodeError, Message

SERVICE = "opwire.v1.OpwireService"
ADMIN_SERVICE = "opwire.v1.AdminService"
MAX_MESSAGE_BYTES = 4 << 20  # gRPC's default, so that stock clients need no settings.
CHUNK_BYTES = 2 << 20
MAX_INLINE_BYTES = 3 << 20  # The most tensor bytes in a unary request or response.
MAX_PROGRAM_BYTES = 512 << 10

REPORT_HEADER = "opwire-report"  # Metadata by which a call asks for a CallReport.
# The length that W3C asks everyone to pass on. Longer headers are dropped.
MAX_TRACE_HEADER_LENGTH = 512

# Shared memory. docs/protocol.md has the exchange.
REGION_SOCKET_SUFFIX = ".shm"
REGION_NAME_LENGTH = 32
REGION_ALIGNMENT = 64
REGION_GRANTED, REGION_TAKEN_BACK = b"R", b"X"

Parts: TypeAlias = list[bytes | memoryview]  # Joined, they are a serialized message.
_AnyMessage = TypeVar("_AnyMessage", bound=Message)

_PAYLOAD_FIELD = 2  # The number of the field for tensor bytes, in every message of ours.
_LENGTH_DELIMITED = 2
MAX_SCANNED_FIELDS = 256
_MAX_PAYLOADS = 4096  # A message can hold two million empty ones, and each view takes memory.


def pack(message: Message | None, payloads: Iterable[memoryview]) -> bytes:
    serialized = message.SerializeToString() if message is not None else b""
    return b"".join(parts(serialized, payloads))


def parts(serialized: bytes, payloads: Iterable[memoryview], field: int = _PAYLOAD_FIELD) -> Parts:
    """Like `pack`, but not yet joined, so that a caller can add more without another copy."""
    listed: Parts = [serialized]
    for payload in payloads:
        listed += (b"%c%b" % (field << 3 | _LENGTH_DELIMITED, varint(len(payload))), payload)
    return listed


def unpack(
    kind: type[_AnyMessage], serialized: bytes | memoryview
) -> tuple[_AnyMessage, list[memoryview]]:
    """The message without its tensor bytes, and those bytes. Raises DecodeError."""
    others, payloads, unscanned = split(serialized, _PAYLOAD_FIELD)
    message = kind.FromString(b"".join([*others, unscanned]))
    # Add the payloads that the scan did not reach, which protobuf has parsed.
    field = kind.DESCRIPTOR.fields_by_number[_PAYLOAD_FIELD]
    if field.containing_oneof is None:
        payloads += views(getattr(message, field.name))
    elif message.HasField(field.name):
        payloads.append(memoryview(getattr(message, field.name)))
    message.ClearField(field.name)
    return message, payloads


def views(payloads: Sequence[bytes]) -> list[memoryview]:
    if len(payloads) > _MAX_PAYLOADS:
        raise DecodeError(f"it has over {_MAX_PAYLOADS} tensors")
    return [memoryview(payload) for payload in payloads]


def split(
    serialized: bytes | memoryview, field: int
) -> tuple[list[memoryview], list[memoryview], memoryview]:
    """Returns the other fields, the values of `field` (bytes, under 16), and the unscanned rest.

    The scan stops at the first field that is not a one-byte tag, a length and that many bytes.
    """
    view = memoryview(serialized)
    others, payloads = [], []
    position = 0
    for _ in range(MAX_SCANNED_FIELDS):
        if position == len(view) or view[position] & 0x87 != _LENGTH_DELIMITED:
            break
        length, start = read_varint(view, position + 1)
        if start + length > len(view):
            raise DecodeError("a field runs past the end of the message")
        if view[position] >> 3 == field:
            payloads.append(view[start : start + length])
        else:
            others.append(view[position : start + length])
        position = start + length
    return others, payloads, view[position:]


def varint(value: int) -> bytes:
    """Protobuf's integer: seven bits in each byte, and the top bit set in all but the last."""
    if value < 0x80:
        return b"%c" % value
    if value < 0x4000:
        return b"%c%c" % (value & 0x7F | 0x80, value >> 7)
    return b"%c%b" % (value & 0x7F | 0x80, varint(value >> 7))


def read_varint(view: memoryview, start: int) -> tuple[int, int]:
    """Returns the integer at `start`, and the position after it."""
    if start + 1 < len(view):  # Most have one or two bytes.
        if view[start] < 0x80:
            return view[start], start + 1
        if view[start + 1] < 0x80:
            return view[start] & 0x7F | view[start + 1] << 7, start + 2
    value = 0
    for count, byte in enumerate(view[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise DecodeError("an integer is cut short")
