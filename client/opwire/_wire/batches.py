"""The messages of ExecuteMany, written and read without copying the calls inside them.

What is on the wire is ordinary protobuf. A parser from the library would copy each tensor twice,
and would fail a whole message for one call that is malformed.
"""

import struct
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from opwire._wire import messages
from opwire._wire.framing import read_varint, varint

# A tag is a field's number, times 8, plus how its value is encoded.
_VARINT, _FIXED_64, _BYTES, _FIXED_32 = 0, 1, 2, 5
_FIXED_WIDTHS = {_FIXED_64: 8, _FIXED_32: 4}
_DOUBLE = struct.Struct("<d")
_MAX_FIELDS = 16  # In one entry.
# An entry is a NumberedRequest or a NumberedResponse. A batch is the message that lists them.
ENTRY, WELCOME, CLOSING = 1 << 3 | _BYTES, 2 << 3 | _BYTES, 3 << 3 | _VARINT
NUMBER, BODY = 1 << 3 | _VARINT, 2 << 3 | _BYTES
TIMEOUT, CANCEL = 3 << 3 | _FIXED_64, 4 << 3 | _VARINT  # Only in a request.
# Only in a request.
REPORT, TRACEPARENT, TRACESTATE = 5 << 3 | _VARINT, 6 << 3 | _BYTES, 7 << 3 | _BYTES
FAILURE = 3 << 3 | _BYTES  # Only in a response.

MAX_ENTRY_OVERHEAD = 32  # Bytes that an entry adds to its body.
CLOSING_MESSAGE: bytes = messages.ExecuteManyResponse(closing=True).SerializeToString()


def call(number: int, size: int, timeout: float | None, others: bytes = b"") -> bytes:
    """The start of an entry, which an ExecuteRequest of this size must follow."""
    limit = b"" if timeout is None else b"%c%b" % (TIMEOUT, _DOUBLE.pack(timeout))
    return start_entry(number, BODY, size, limit + others)


def cancellation(number: int) -> bytes:
    fields = b"%c%b%c\1" % (NUMBER, varint(number), CANCEL)
    return b"%c%b%b" % (ENTRY, varint(len(fields)), fields)


def start_entry(number: int, tag: int, size: int, others: bytes = b"") -> bytes:
    """An entry without the bytes of its last field. Entries joined together make a batch."""
    head = b"%c%b%b%c%b" % (NUMBER, varint(number), others, tag, varint(size))
    return b"%c%b%b" % (ENTRY, varint(len(head) + size), head)


def read_entry(entry: memoryview) -> dict[int, Any]:
    """Returns an entry's fields by tag. Raises DecodeError."""
    by_tag: dict[int, Any] = {}
    for tag, value in fields(entry):
        if tag in by_tag or len(by_tag) == _MAX_FIELDS:
            raise DecodeError("a call has a field twice, or too many fields")
        by_tag[tag] = value
    return by_tag


def read_timeout(entry: dict[int, Any]) -> float | None:
    return _DOUBLE.unpack(entry[TIMEOUT])[0] or None if TIMEOUT in entry else None


def fields(message: memoryview) -> Iterator[tuple[int, Any]]:
    """Each field's tag, with an integer or a view of its bytes. Raises DecodeError."""
    position, end = 0, len(message)
    while position < end:
        if (tag := message[position]) < 0x80:
            position += 1
        else:
            tag, position = read_varint(message, position)
        encoding = tag & 7
        if encoding == _VARINT:
            value, position = read_varint(message, position)
            yield tag, value
            continue
        if encoding == _BYTES:
            length, position = read_varint(message, position)
        elif encoding in _FIXED_WIDTHS:
            length = _FIXED_WIDTHS[encoding]
        else:
            raise DecodeError("a field has an unknown encoding")
        start, position = position, position + length
        if position > end:
            raise DecodeError("a field runs past the end of the message")
        yield tag, message[start:position]
