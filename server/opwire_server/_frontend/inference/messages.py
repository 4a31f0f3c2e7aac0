"""The protocol's messages. They have a private pool, since stock clients use the default one."""

import functools
from collections.abc import Iterable
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from opwire._wire import framing
from opwire._wire.sizes import format_size
from opwire._wire.status import Reason
from opwire_server._errors import CallError, malformed
from opwire_server._planning import requests

SERVICE = "inference.GRPCInferenceService"
# The limit on all but raw tensors. Protobuf decodes those bytes on the event loop, into many times
# their size.
MAX_DECODED_BYTES = 4 << 20
_RAW_OUTPUT_FIELD, _RAW_INPUT_FIELD = 6, 7
_NOT_A_REQUEST = "the request is not a message of the Open Inference Protocol"
# Read at import, so that no call waits for the disk.
_DESCRIPTORS = resources.files(__package__).joinpath("descriptors.binpb").read_bytes()


@functools.cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"inference.{name}"))


def parse_request(method: str, serialized: memoryview) -> tuple[Any, list[memoryview]]:
    """The request without its raw_input_contents, and views of those."""
    try:
        rest, raw_inputs, unscanned = framing.split(serialized, _RAW_INPUT_FIELD)
    except DecodeError:
        raise malformed(_NOT_A_REQUEST) from None
    if unscanned and len(rest) + len(raw_inputs) == framing.MAX_SCANNED_FIELDS:
        raise CallError(
            Reason.COUNT_LIMIT, f"the request has over {framing.MAX_SCANNED_FIELDS} fields"
        )
    if unscanned:  # The scan can read every field of a valid request.
        raise malformed(_NOT_A_REQUEST)
    if (size := sum(map(len, rest))) > MAX_DECODED_BYTES:
        raise CallError(
            Reason.COUNT_LIMIT,
            f"the request has {format_size(size)} outside raw_input_contents; the limit is "
            f"{format_size(MAX_DECODED_BYTES)}. Send large tensors raw",
        )
    return requests.parse(message_class(f"{method}Request"), b"".join(rest)), raw_inputs


def serialize_response(
    method: str, raw_output_contents: Iterable[memoryview] = (), **fields: Any
) -> framing.Parts:
    """Leaves raw tensors where they are. Protobuf would copy them three times."""
    response = message_class(f"{method}Response")(**fields)
    return framing.parts(response.SerializeToString(), raw_output_contents, _RAW_OUTPUT_FIELD)


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS).file:
        pool.Add(file)
    return pool
