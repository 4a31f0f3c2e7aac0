"""The protobuf messages, in a pool of their own.

Generated modules would tie users to one protobuf release, and clash with any other package that
registers the same standard messages. messages.pyi describes what this module defines.
"""

from importlib import resources

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

POOL = descriptor_pool.DescriptorPool()


def _define_messages() -> None:
    serialized = resources.files(__package__).joinpath("descriptors.binpb").read_bytes()
    for proto in descriptor_pb2.FileDescriptorSet.FromString(serialized).file:
        file = POOL.AddSerializedFile(proto.SerializeToString())
        for name, message in file.message_types_by_name.items():
            globals()[name] = _message_class(message)
        for name, enum in file.enum_types_by_name.items():
            globals()[name] = EnumTypeWrapper(enum)


# Protobuf 4.21 has only the factory, and 6 only the function.
_message_class = (
    getattr(message_factory, "GetMessageClass", None)
    or message_factory.MessageFactory(POOL).GetPrototype
)
_define_messages()
