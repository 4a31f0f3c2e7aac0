"""The protocol's messages, in a private pool: its clients take these names in the default one."""

import functools
from collections.abc import Iterable
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from opwire._wire.sizes import format_size
from opwire._wire.status import Reason
from opwire_server import _requests as requests
from opwire_server._errors import CallError, malformed

SERVICE = "inference.GRPCInferenceService"
# Protobuf decodes everything but raw tensors, on the event loop and into many times its size.
MAX_DECODED_BYTES = 4 << 20
_MAX_FIELDS = 256
_LENGTH_DELIMITED = 2
_RAW_OUTPUT_TAG = 6 << 3 | _LENGTH_DELIMITED
_RAW_INPUT_TAG = 7 << 3 | _LENGTH_DELIMITED


@functools.cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"inference.{name}"))


def parse_request(method: str, serialized: bytes) -> tuple[Any, list[memoryview]]:
    """The request without its raw_input_contents, and views of those."""
    rest, raw_inputs = _split(memoryview(serialized))
    if (size := sum(map(len, rest))) > MAX_DECODED_BYTES:
        raise CallError(
            Reason.COUNT_LIMIT,
            f"the request has {format_size(size)} outside raw_input_contents; the limit is "
            f"{format_size(MAX_DECODED_BYTES)}. Send large tensors raw",
        )
    return requests.parse(message_class(f"{method}Request"), b"".join(rest)), raw_inputs


def serialize_response(
    method: str, raw_output_contents: Iterable[memoryview] = (), **fields: Any
) -> bytes:
    """Copies raw tensors once, where protobuf would three times."""
    parts = [message_class(f"{method}Response")(**fields).SerializeToString()]
    for raw in raw_output_contents:
        parts += bytes([_RAW_OUTPUT_TAG, *_varint(len(raw))]), raw
    return b"".join(parts)


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    serialized = resources.files(__package__).joinpath("descriptors.binpb").read_bytes()
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(serialized).file:
        pool.Add(file)
    return pool


def _varint(number: int) -> list[int]:
    return [number] if number < 0x80 else [number & 0x7F | 0x80, *_varint(number >> 7)]


def _split(unread: memoryview) -> tuple[list[memoryview], list[memoryview]]:
    """Every field of every request is a one-byte tag, a length, and that many bytes."""
    rest: list[memoryview] = []
    raw_inputs: list[memoryview] = []
    while unread:
        if len(rest) + len(raw_inputs) == _MAX_FIELDS:
            raise CallError(Reason.COUNT_LIMIT, f"the request has over {_MAX_FIELDS} fields")
        start, end = _field_extent(unread)
        if unread[0] == _RAW_INPUT_TAG:
            raw_inputs.append(unread[start:end])
        else:
            rest.append(unread[:end])
        unread = unread[end:]
    return rest, raw_inputs


def _field_extent(field: memoryview) -> tuple[int, int]:
    length = 0
    for count, byte in enumerate(field[1:6]):
        length |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            start = count + 2
            if field[0] & 0x87 == _LENGTH_DELIMITED and start + length <= len(field):
                return start, start + length
            break
    raise malformed("the request is not a message of the Open Inference Protocol")
