"""A built-in operator's message may use every scalar type, though today's operators do not."""

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from opwire._wire import parameters
from tests.client.test_wire_forms import carried

Field = descriptor_pb2.FieldDescriptorProto

# A type -> its zero, values that must arrive unchanged, and values that must be refused.
_INT32 = 0, [-(2**31), 2**31 - 1, np.int8(3), 4.0], [2**31, 1.5, True, "1"]
_INT64 = 0, [-(2**63), 2**63 - 1], [2**63, 1.5]
_UINT32 = 0, [2**32 - 1], [-1, 2**32]
_UINT64 = 0, [2**64 - 1, np.uint64(2**63)], [-1, 2**64]
TYPES = {
    **dict.fromkeys(["int32", "sint32", "sfixed32"], _INT32),
    **dict.fromkeys(["int64", "sint64", "sfixed64"], _INT64),
    **dict.fromkeys(["uint32", "fixed32"], _UINT32),
    **dict.fromkeys(["uint64", "fixed64"], _UINT64),
    "float": (0.0, [0.5, 3, -np.inf], ["1", 1j, [1]]),
    "double": (0.0, [0.1, np.float32(0.1), 1e300], ["1", 10**400]),
    "bool": (False, [True, np.True_, 1], [2, "yes"]),
    "string": ("", ["ünïcode"], [b"text", 1, "\ud800"]),
    "bytes": (b"", [b"\0\xff", bytearray(b"1")], ["text", 3]),
}
every_type = pytest.mark.parametrize("kind", TYPES)


def message_with(kind, label):
    """Its one field is called `value`."""
    file = descriptor_pb2.FileDescriptorProto(name="made_up.proto", syntax="proto3")
    message = file.message_type.add(name="MadeUp")
    field = message.field.add(name="value", number=1, type=f"TYPE_{kind.upper()}")
    field.label = Field.LABEL_REPEATED if label == "repeated" else Field.LABEL_OPTIONAL
    if label == "optional":
        message.oneof_decl.add(name="_value")
        field.proto3_optional, field.oneof_index = True, 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("MadeUp"))


@every_type
@pytest.mark.parametrize("label", ["plain", "optional"])
def test_one_value_arrives_or_is_refused_by_name(kind, label):
    new, (zero, good, bad) = message_with(kind, label), TYPES[kind]
    for value in zero, *good:
        arrived = carried(new(), value=value)["value"]
        assert (arrived, type(arrived)) == (value, type(zero))
    for value in bad:
        with pytest.raises(parameters.ParameterError, match=r"^value is .*; it must be"):
            carried(new(), value=value)


@every_type
def test_a_sequence_arrives_as_a_tuple_or_is_refused_by_name(kind):
    new, (zero, good, bad) = message_with(kind, "repeated"), TYPES[kind]
    assert carried(new(), value=[zero, *good]) == {"value": (zero, *good)}
    for value in good[0], *([each] for each in bad):
        with pytest.raises(parameters.ParameterError, match="it must be a sequence of"):
            carried(new(), value=value)


@every_type
def test_what_is_left_out(kind):
    """A plain field reads as zero. The others are missing, so the operator's default applies."""
    assert carried(message_with(kind, "plain")()) == {"value": TYPES[kind][0]}
    assert carried(message_with(kind, "optional")(), value=None) == {}
    assert carried(message_with(kind, "repeated")(), value=[]) == {}
    with pytest.raises(parameters.ParameterError, match="value is None"):
        carried(message_with(kind, "plain")(), value=None)
