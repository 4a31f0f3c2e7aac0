"""Between an operator's Python parameters and its message, driven by the descriptors alone."""

import functools
import numbers
import operator
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message

from opwire._wire import messages

OPERATORS = tuple(
    field.name for field in messages.Node.DESCRIPTOR.oneofs_by_name["operator"].fields
)

_INT64 = range(-(2**63), 2**63)
_MAX_DIGITS = 400  # More than any float holds.
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "Layout": str.upper,
    "ResizeMode": lambda name: name.lower().replace("_", "-"),
}
# What NumPy and PyTorch call some modes. These travel under opwire's own names.
_OTHER_NAMES = {
    "PadMode": {"edge": "replicate"},
    "ResizeMode": {"bilinear": "linear", "bicubic": "cubic"},
}
# A parameter that is one number, or one for each channel, has a second field with this ending.
_PER_CHANNEL = "_per_channel"


class ParameterError(ValueError):
    """A parameter has a form that its field cannot take. The text names it."""


class UnknownValueError(ValueError):
    """A message holds an enum value from a later release."""


def encode(parameters: Mapping[str, Any], message: Message) -> None:
    """Fills an operator's message."""
    message.SetInParent()
    encoders = _encoders(message.DESCRIPTOR)
    for name, value in parameters.items():
        if name not in encoders:
            raise ParameterError(f"{brief(name)} is no parameter; they are {', '.join(encoders)}")
        encoder, needed = encoders[name]
        try:
            encoder(message, name, value)
        except (TypeError, ValueError, KeyError, OverflowError, SyntaxError):  # Last: np.dtype.
            raise ParameterError(f"{name} is {brief(value)}; it must be {needed}") from None


def decode(message: Message) -> dict[str, Any]:
    """The parameters that are set."""
    given = {}
    for field, value in message.ListFields():
        name = field.name.removesuffix(_PER_CHANNEL)
        if name in given:
            raise ParameterError(f"{name} and {name}{_PER_CHANNEL} are both set; only one may be")
        given[name] = _decode(field, value)
    return given


def brief(value: object) -> str:
    """A short form of someone else's value, which is safe in a message or a log."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    return _BRIEF.repr(value).encode("ascii", "backslashreplace").decode().replace("\n", "")


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 72
_BRIEF.maxlist = _BRIEF.maxtuple = 16


def integer(value: Any) -> int:
    """Takes NumPy's integers too, and a whole float such as `448 / 2`."""
    if isinstance(value, bool | np.bool_):
        raise TypeError
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    number = int(value) if whole else operator.index(value)
    if number not in _INT64:
        raise OverflowError
    return number


def flag(value: Any) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
        raise TypeError
    return bool(value)


def real(value: Any) -> float:
    if isinstance(value, str | bytes) or np.ndim(value) or np.iscomplexobj(value):
        raise TypeError
    return float(value)


def _sequence(value: Any) -> list[Any]:
    if isinstance(value, str | bytes | set | frozenset | dict):
        raise TypeError
    return list(value)


def _set_pair(message: Message, name: str, value: Any) -> None:
    pair = getattr(message, name)
    both = (value, value) if isinstance(value, int) or np.ndim(value) == 0 else _sequence(value)
    pair.height, pair.width = map(integer, both)
    pair.SetInParent()


def _set_pad_widths(message: Message, name: str, value: Any) -> None:
    for front, back in map(_sequence, _sequence(value)):
        getattr(message, name).add(front=integer(front), back=integer(back))


def _set_integers(message: Message, name: str, value: Any) -> None:
    getattr(message, name).extend(map(integer, _sequence(value)))


def _set_number(message: Message, name: str, value: Any) -> None:
    number = getattr(message, name)
    try:
        whole = operator.index(value)
    except TypeError:
        number.real = real(value)
        return
    if whole in _INT64:
        number.integer = whole
    else:
        number.long_integer = str(whole)


def _set_optional_real(message: Message, name: str, value: Any) -> None:
    if value is not None:
        setattr(message, name, real(value))


def _set_real_or_per_channel(message: Message, name: str, value: Any) -> None:
    if np.ndim(value) == 0:
        _set_optional_real(message, name, value)
        return
    per_channel = getattr(message, name + _PER_CHANNEL)
    per_channel.values.extend([real(element) for element in _sequence(value)])
    per_channel.SetInParent()


_Encoder = Callable[[Message, str, Any], None]


def _setter(convert: Callable[[Any], object]) -> _Encoder:
    return lambda message, name, value: setattr(message, name, convert(value))


_MESSAGE_ENCODERS: dict[str, tuple[_Encoder, str]] = {
    "Pair": (_set_pair, "a 64-bit integer, or two as (height, width)"),
    "PadWidth": (_set_pad_widths, "one (front, back) pair of 64-bit integers for each axis"),
    "Number": (_set_number, "a number"),
}
_SCALAR_ENCODERS: dict[int, tuple[_Encoder, str]] = {
    FieldDescriptor.TYPE_BOOL: (_setter(flag), "True or False"),
    FieldDescriptor.TYPE_DOUBLE: (_set_optional_real, "a number"),
    FieldDescriptor.TYPE_INT64: (_setter(integer), "a 64-bit integer"),
}


@functools.cache
def _encoders(descriptor: Any) -> dict[str, tuple[_Encoder, str]]:
    encoders: dict[str, tuple[_Encoder, str]] = {}
    for field in descriptor.fields:
        if field.name + _PER_CHANNEL in descriptor.fields_by_name:
            needed = "a number, or a flat sequence with one for each output channel"
            encoders[field.name] = _set_real_or_per_channel, needed
        elif not field.name.endswith(_PER_CHANNEL):
            encoders[field.name] = _encoder(field)
    return encoders


def _encoder(field: Any) -> tuple[_Encoder, str]:
    if field.message_type is not None:
        return _MESSAGE_ENCODERS[field.message_type.name]
    if field.enum_type is not None:
        codes = {name: code for code, name in _enum_names(field.enum_type).items()}
        for other, name in _OTHER_NAMES.get(field.enum_type.name, {}).items():
            codes[other] = codes[name]
        if field.enum_type.name == "DataType":  # Its operator says which of them it takes.
            needed = "a NumPy dtype of numbers or its name, such as 'float16'"
            return _setter(lambda value: codes[_dtype_name(value)]), needed
        return _setter(codes.__getitem__), f"one of {', '.join(map(repr, codes))}"
    if field.type == FieldDescriptor.TYPE_INT64 and not field.has_presence:
        return _set_integers, "a sequence of 64-bit integers"
    return _SCALAR_ENCODERS[field.type]


def _dtype_name(value: Any) -> str:
    if value is None:  # NumPy would read it as float64.
        raise TypeError
    # NumPy knows this name only once ml_dtypes is imported.
    return value if isinstance(value, str) and value == "bfloat16" else np.dtype(value).name


@functools.cache
def _enum_names(enum: EnumDescriptor) -> dict[int, str]:
    unspecified, *values = enum.values
    prefix = unspecified.name.removesuffix("UNSPECIFIED")
    spell = _SPELLINGS.get(enum.name, str.lower)
    return {value.number: spell(value.name.removeprefix(prefix)) for value in values}


def _decode(field: Any, value: Any) -> Any:
    if field.enum_type is not None:
        if value not in _enum_names(field.enum_type):
            raise UnknownValueError(f"the value {value} of {field.name}")
        return _enum_names(field.enum_type)[value]
    match field.message_type and field.message_type.name:
        case "Pair":
            return value.height, value.width
        case "PadWidth":
            return tuple((width.front, width.back) for width in value)
        case "PerChannel":
            return tuple(value.values)
        case "Number":
            return _decode_number(field.name, value)
    return value if isinstance(value, int | float) else tuple(value)


def _decode_number(name: str, number: messages.Number) -> int | float:
    if number.HasField("real"):
        return number.real
    if not number.HasField("long_integer"):
        return number.integer
    digits = number.long_integer.removeprefix("-")
    if not digits.isdecimal() or len(digits) > _MAX_DIGITS:
        raise ParameterError(
            f"{name} is {brief(number.long_integer)}; it must have 1 to {_MAX_DIGITS} digits"
        )
    return int(number.long_integer)
