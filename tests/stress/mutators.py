"""Small changes to valid requests. `generator` is a `random.Random`."""

import math

from google.protobuf.descriptor import FieldDescriptor as Field

from opwire._wire.tensors import dtype_from_code
from tests.tenancy.wire import chunk

INTEGERS = [0, 1, -1, 2, 3, 7, 64, 255, 1000, 65537, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63)]
REALS = [0.0, -0.0, -1.0, 0.5, 1e-45, 1e38, 1e308, math.inf, -math.inf, math.nan]
TEXTS = ["", "x", "input0", "input1", "0.0", "1.0", "naive", "\n\0", "é" * 200, "9" * 5000]
MAX_REFITTED_BYTES = 1 << 18


def mutate_field(generator, message):
    """Changes one field, anywhere in the message."""
    owner = generator.choice(list(_messages_in(message)))
    field = generator.choice(owner.DESCRIPTOR.fields)
    value = getattr(owner, field.name)
    if generator.random() < 0.1:
        owner.ClearField(field.name)
    elif _is_map(field):
        key = generator.choice([*sorted(value), "mask", "bias", "x"])
        if field.message_type.fields_by_name["value"].message_type:
            mutate_field(generator, value[key])
        else:
            value[key] = generator.choice(TEXTS)
    elif field.is_repeated:
        _mutate_list(generator, field, value)
    elif field.message_type:
        value.SetInParent()
    else:
        setattr(owner, field.name, _scalar(generator, field, value))


def refit_data(generator, request):
    """Gives small inputs random data of their declared size, so that the call gets to run."""
    for position, declared in enumerate(request.program.inputs[: len(request.data)]):
        try:
            size = math.prod(declared.type.shape) * dtype_from_code(declared.type.dtype).itemsize
        except KeyError:
            continue
        if 0 <= size <= MAX_REFITTED_BYTES and size != len(request.data[position]):
            request.data[position] = generator.randbytes(size)


def mutate_bytes(generator, serialized):
    # Mostly near the start, where the structure is.
    position = generator.randint(0, min(len(serialized), generator.choice([300, 300, 1 << 30])))
    if generator.random() < 0.1:
        return serialized[:position]
    inserted = generator.randbytes(generator.choice([0, 1, 1, 1, 4]))
    return serialized[:position] + inserted + serialized[position + generator.choice([0, 1, 1]) :]


def split_into_chunks(generator, data):
    cuts = [(payload, generator.randint(0, len(payload))) for payload in data]
    return [chunk(part) for payload, cut in cuts for part in (payload[:cut], payload[cut:]) if part]


def mutate_sequence(generator, parts):
    position, other = generator.randrange(len(parts)), generator.randrange(len(parts))
    match generator.choice(["drop", "repeat", "swap", "insert", "corrupt"]):
        case "drop":
            del parts[position]
        case "repeat":
            parts.insert(other, parts[position])
        case "swap":
            parts[position], parts[other] = parts[other], parts[position]
        case "insert":
            parts.insert(position + 1, chunk(generator.randbytes(generator.choice([0, 1, 999]))))
        case "corrupt":
            parts[position] = mutate_bytes(generator, parts[position])


def _is_map(field):
    return field.message_type and field.message_type.GetOptions().map_entry


def _messages_in(message):
    if message.DESCRIPTOR.fields:
        yield message
    for field, value in message.ListFields():
        if field.message_type and not _is_map(field):
            for child in value if field.is_repeated else [value]:
                yield from _messages_in(child)


def _mutate_list(generator, field, values):
    position = generator.randrange(len(values)) if values else None
    if position is None:
        values.add() if field.message_type else values.append(_scalar(generator, field, 0))
    elif not field.message_type and generator.random() < 0.7:
        values[position] = _scalar(generator, field, values[position])
    elif generator.random() < 0.5:
        del values[position]
    else:
        values.append(values[position])


def _scalar(generator, field, old):
    match field.type:
        case Field.TYPE_INT64:
            nearby = [number for number in (old - 1, old + 1, old * 2) if abs(number) < 2**63]
            return generator.choice(INTEGERS + nearby * 3)
        case Field.TYPE_ENUM:
            return generator.randint(-1, len(field.enum_type.values))
        case Field.TYPE_BOOL:
            return not old
        case Field.TYPE_STRING:
            return generator.choice(TEXTS)
        case Field.TYPE_BYTES:
            return generator.randbytes(len(old or b"") + generator.choice([0, 0, 1]))
    return generator.choice(REALS)
