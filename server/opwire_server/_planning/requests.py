"""Parses and checks requests, none of which can be trusted."""

import functools
from collections.abc import Sequence
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from opwire import __version__
from opwire._wire import framing, messages
from opwire._wire.parameters import brief
from opwire._wire.status import Reason
from opwire._wire.tensors import dtype_code, dtype_from_code
from opwire_kernels.tensors import TensorSpec
from opwire_server._errors import CallError, malformed

_Request = TypeVar("_Request", bound=Message)

MAX_NAME_LENGTH = 128
_DATA_FIELD = 2
# How many parsed requests are cached, and the most bytes that one may have, without its data.
_REMEMBERED_REQUESTS, _MAX_REMEMBERED_BYTES = 256, 4096
_MAX_RANK = 32
# In elements. NumPy refuses a shape of over 2**63 bytes, even in an empty array.
_MAX_EXTENT = 2**59


def parse(kind: type[_Request], serialized: bytes) -> _Request:
    try:
        return _known(kind.FromString(serialized))
    except DecodeError:
        raise _not_a(kind) from None


def parse_with_data(kind: type[_Request], serialized: bytes) -> tuple[_Request, list[memoryview]]:
    try:
        request, data = framing.unpack(kind, serialized)
    except DecodeError:
        raise _not_a(kind) from None
    return _known(request), data


def parse_call(serialized: bytes) -> tuple[messages.ExecuteRequest, list[memoryview], bytes | None]:
    """Returns the request, its data, and its serialized program (None for a long request).

    The serialized program is the key to the cache of plans. Repeated calls share one request
    object, so nobody may change it.
    """
    try:
        others, data, unscanned = framing.split(serialized, _DATA_FIELD)
    except DecodeError:
        raise _not_a(messages.ExecuteRequest) from None
    if unscanned or sum(map(len, others)) > _MAX_REMEMBERED_BYTES:
        return *parse_with_data(messages.ExecuteRequest, serialized), None
    request, program = _parse_remembered(b"".join(others))
    return request, data, program


@functools.lru_cache(_REMEMBERED_REQUESTS)
def _parse_remembered(serialized: bytes) -> tuple[messages.ExecuteRequest, bytes]:
    request = parse(messages.ExecuteRequest, serialized)
    return request, request.program.SerializeToString(deterministic=True)


def unknown_feature(what: str) -> CallError:
    return CallError(
        Reason.UNKNOWN_FEATURE,
        f"this server, opwire {__version__}, does not know {what}; the client may be newer",
    )


def read_type(declared: messages.TensorType, subject: str) -> TensorSpec:
    if not declared.dtype:
        raise malformed(f"{subject} has no dtype")
    try:
        dtype = dtype_from_code(declared.dtype)
    except KeyError:
        raise unknown_feature(f"the dtype {declared.dtype} of {subject}") from None
    shape = tuple(declared.shape[: _MAX_RANK + 1])
    if len(shape) > _MAX_RANK or min(shape, default=0) < 0:
        raise malformed(
            f"{subject} has shape {brief(shape)}; it must have at most {_MAX_RANK} lengths, "
            "none negative"
        )
    return check_extent(TensorSpec(shape, dtype), subject)


def check_extent(spec: TensorSpec, subject: str) -> TensorSpec:
    """Refuses absurd shapes. An empty tensor takes no memory, so no other limit would."""
    if TensorSpec(tuple(max(length, 1) for length in spec.shape), spec.dtype).size > _MAX_EXTENT:
        raise CallError(
            Reason.MEMORY_LIMIT, f"{subject} has shape {brief(spec.shape)}, which no memory holds"
        )
    return spec


def write_type(spec: TensorSpec) -> messages.TensorType:
    return messages.TensorType(dtype=dtype_code(spec.dtype), shape=spec.shape)


def check_data(inputs: Sequence[tuple[str, TensorSpec]], data: Sequence[memoryview]) -> None:
    """Checks the length of each input's data. `inputs` has (name in errors, type) for each."""
    if len(data) != len(inputs):
        raise malformed(
            f"data has {len(data)} entries; it must have {len(inputs)}, "
            "one for each input without a handle"
        )
    for (subject, spec), payload in zip(inputs, data, strict=True):
        if len(payload) != spec.nbytes:
            raise malformed(
                f"{subject} came with {len(payload)} bytes; "
                f"{spec.dtype} of shape {spec.shape} needs {spec.nbytes}"
            )


def _known(request: _Request) -> _Request:
    """Refuses unknown fields, so that an old server never ignores a new client's option."""
    size = request.ByteSize()
    request.DiscardUnknownFields()
    if request.ByteSize() != size:
        raise unknown_feature(f"a field of this {request.DESCRIPTOR.name}")
    return request


def _not_a(kind: type[Message]) -> CallError:
    return malformed(f"the request is not a serialized {kind.DESCRIPTOR.full_name}")
