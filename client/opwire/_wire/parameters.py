"""Converts between an operator's Python parameters and its message, using only the descriptors."""

import functools
import numbers
import operator
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message

from opwire._wire import messages, subscripts

OPERATORS = tuple(
    field.name
    for field in messages.Node.DESCRIPTOR.oneofs_by_name["operator"].fields
    if field.name != "plugin"
)

_INT64 = range(-(2**63), 2**63)
_MAX_DIGITS = 400  # More than any float holds.
_MAX_NESTING, _MAX_ELEMENTS = 8, 1 << 16  # In a plug-in's parameter.
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "Layout": str.upper,
    "ResizeMode": lambda name: name.lower().replace("_", "-"),
}
# What NumPy and PyTorch call some modes. These travel under opwire's own names.
_OTHER_NAMES = {
    "ImageFormat": {"jpg": "jpeg"},
    "PadMode": {"edge": "replicate"},
    "ResizeMode": {"bilinear": "linear", "bicubic": "cubic"},
}
# A parameter that is one number, or one for each channel, has a second field with this ending.
_PER_CHANNEL = "_per_channel"


class ParameterError(ValueError):
    """A parameter has a form that its field cannot take. The text names it."""


class UnknownValueError(ValueError):
    """A message holds an enum value from a later release."""


def encode(operator_name: str, parameters: Mapping[str, Any], node: messages.Node) -> None:
    """Sets a node's operator. A name with a dot is a plug-in's."""
    if "." in operator_name:
        _fill_plugin(operator_name, parameters, node.plugin)
    else:
        fill(parameters, getattr(node, operator_name))


def decode(node: messages.Node) -> dict[str, Any]:
    """Returns the parameters that are set in a node."""
    if node.HasField("plugin"):
        return {name: _argument(value) for name, value in node.plugin.parameters.items()}
    return read(getattr(node, operator_of(node)))


def operator_of(node: messages.Node) -> str:
    """The name of the node's operator, or "" if it has none."""
    return node.plugin.name or node.WhichOneof("operator") or ""


def is_text(operator_name: str, parameter: str) -> bool:
    """Whether a built-in operator's parameter is one string."""
    message: Any = messages.Node.DESCRIPTOR.fields_by_name[operator_name].message_type
    field = message.fields_by_name.get(parameter)
    return field is not None and field.type == field.TYPE_STRING and not _is_repeated(field)


def fill(parameters: Mapping[str, Any], message: Message) -> None:
    """Fills a built-in operator's message."""
    message.SetInParent()
    encoders = _encoders(message.DESCRIPTOR)
    for name, value in parameters.items():
        if name not in encoders:
            known = f"they are {', '.join(encoders)}" if encoders else "it takes none"
            raise ParameterError(f"{brief(name)} is no parameter; {known}")
        encoder, needed = encoders[name]
        try:
            encoder(message, name, value)
        except (TypeError, ValueError, KeyError, OverflowError, SyntaxError):
            # np.dtype can raise SyntaxError.
            raise ParameterError(f"{name} is {brief(value)}; it must be {needed}") from None


def read(message: Message) -> dict[str, Any]:
    given = {name: getattr(message, name) for name in _plain_scalars(message.DESCRIPTOR)}
    for field, value in message.ListFields():
        name = field.name.removesuffix(_PER_CHANNEL)
        if name != field.name and message.HasField(name):
            raise ParameterError(f"{name} and {name}{_PER_CHANNEL} are both set; only one may be")
        given[name] = _decode(field, value)
    return given


@functools.cache
def _plain_scalars(descriptor: Any) -> list[str]:
    """Fields that are not `optional`. The wire leaves them out when they are 0, False or ""."""
    return [
        field.name
        for field in descriptor.fields
        if not (field.has_presence or field.enum_type or _is_repeated(field))
    ]


def brief(value: object) -> str:
    """A short form of someone else's value, which is safe in a message or a log."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    return _BRIEF.repr(value).encode("ascii", "backslashreplace").decode().replace("\n", "")


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 72
_BRIEF.maxlist = _BRIEF.maxtuple = 16


def _whole_number(value: Any) -> int:
    """Takes NumPy's integers too, and a whole float such as `448 / 2`."""
    if isinstance(value, bool | np.bool_):
        raise TypeError
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return int(value) if whole else operator.index(value)


def integer(value: Any) -> int:
    number = _whole_number(value)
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


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _fill_plugin(name: str, parameters: Mapping[str, Any], plugin: messages.Plugin) -> None:
    plugin.name = name
    for parameter, value in parameters.items():
        try:
            _set_argument(plugin.parameters[parameter], value, _MAX_NESTING)
        except (TypeError, ValueError, OverflowError):
            raise ParameterError(
                f"{parameter} is {brief(value)}; it must be None, a bool, a 64-bit integer, a "
                "float, a string, or a short sequence of those. Tensors go by position"
            ) from None


def _set_argument(argument: messages.Argument, value: Any, levels: int) -> None:
    if isinstance(value, np.ndarray | np.generic) and value.size <= _MAX_ELEMENTS:
        value = value.tolist()
    if isinstance(value, bool):
        argument.flag = value
    elif isinstance(value, numbers.Integral):
        argument.integer = integer(value)
    elif isinstance(value, numbers.Real):
        argument.real = float(value)
    elif isinstance(value, str):
        argument.text = value
    elif isinstance(value, list | tuple | range) and levels and len(value) <= _MAX_ELEMENTS:
        argument.sequence.SetInParent()
        for element in value:
            _set_argument(argument.sequence.elements.add(), element, levels - 1)
    elif value is not None:
        raise TypeError


def _argument(argument: messages.Argument) -> Any:
    if argument.HasField("sequence"):
        return [_argument(element) for element in argument.sequence.elements]
    kind = argument.WhichOneof("kind")
    return kind and getattr(argument, kind)


def _set_pair(message: Message, name: str, value: Any) -> None:
    pair = getattr(message, name)
    both = (value, value) if isinstance(value, int) or np.ndim(value) == 0 else _sequence(value)
    pair.height, pair.width = map(integer, both)
    pair.SetInParent()


def _set_pad_widths(message: Message, name: str, value: Any) -> None:
    for front, back in map(_sequence, _sequence(value)):
        getattr(message, name).add(front=integer(front), back=integer(back))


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


def _integers(value: Any) -> list[int]:
    return list(map(integer, _sequence(value) if np.iterable(value) else [value]))


def _set_shape(message: Message, name: str, value: Any) -> None:
    getattr(message, name).CopyFrom(messages.Shape(lengths=_integers(value)))


def _set_axes(message: Message, name: str, value: Any) -> None:
    axes = messages.Axes(all=True) if value is None else messages.Axes(numbers=_integers(value))
    getattr(message, name).CopyFrom(axes)


def _set_subscripts(message: Message, name: str, value: Any) -> None:
    getattr(message, name).extend(subscripts.encode(value))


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


_Encoder = Callable[[Message, str, Any], object]


def _setter(convert: Callable[[Any], object]) -> _Encoder:
    return lambda message, name, value: setattr(message, name, convert(value))


def _extender(convert: Callable[[Any], object]) -> _Encoder:
    return lambda message, name, value: getattr(message, name).extend(
        [convert(element) for element in _sequence(value)]
    )


_MESSAGE_ENCODERS: dict[str, tuple[_Encoder, str]] = {
    "Pair": (_set_pair, "a 64-bit integer, or two as (height, width)"),
    "PadWidth": (_set_pad_widths, "one (front, back) pair of 64-bit integers for each axis"),
    "Number": (_set_number, "a number"),
    "Shape": (_set_shape, "a 64-bit integer, or a sequence of them"),
    "Axes": (_set_axes, "an axis, a sequence of axes, or None"),
    "Subscript": (
        _set_subscripts,
        "made of integers, slices, None and `...`. To pick with an array or a mask, use take, "
        "take_along_axis or where",
    ),
}
# How to convert a scalar, and what to call one and several. protobuf checks an integer's range.
_SCALARS: dict[int, tuple[Callable[[Any], object], str, str]] = {
    FieldDescriptor.CPPTYPE_BOOL: (flag, "True or False", "True or False"),
    FieldDescriptor.CPPTYPE_DOUBLE: (real, "a number", "numbers"),
    FieldDescriptor.CPPTYPE_FLOAT: (real, "a number", "numbers"),
    FieldDescriptor.CPPTYPE_INT32: (integer, "a 32-bit integer", "32-bit integers"),
    FieldDescriptor.CPPTYPE_INT64: (integer, "a 64-bit integer", "64-bit integers"),
    FieldDescriptor.CPPTYPE_UINT32: (integer, "an integer, 0 to 2**32 - 1", "uint32 integers"),
    FieldDescriptor.CPPTYPE_UINT64: (
        _whole_number,
        "an integer, 0 to 2**64 - 1",
        "uint64 integers",
    ),
    FieldDescriptor.CPPTYPE_STRING: (_text, "a string", "strings"),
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
        if field.enum_type.name == "DataType":  # Each operator checks which dtypes it takes.
            needed = "a NumPy dtype of numbers or its name, such as 'float16'"
            return _setter(lambda value: codes[_dtype_name(value)]), needed
        return _setter(codes.__getitem__), f"one of {', '.join(map(repr, codes))}"
    convert, one, several = _SCALARS[field.cpp_type]
    if field.type == FieldDescriptor.TYPE_BYTES:
        convert, one, several = lambda value: memoryview(value).tobytes(), "bytes", "bytes"
    if _is_repeated(field):
        return _extender(convert), f"a sequence of {several}"
    if field.has_presence:  # None leaves an optional field out.
        set_field = _setter(convert)
        return lambda message, name, value: value is None or set_field(message, name, value), one
    return _setter(convert), one


def _is_repeated(field: Any) -> bool:
    """Goes by the default value, since protobuf 7 lacks `label`, and 5 lacks `is_repeated`."""
    return isinstance(field.default_value, list)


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
        case "Shape":
            return tuple(value.lengths)
        case "Axes":
            if value.all and value.numbers:
                raise ParameterError(f"{field.name} has both all and numbers; only one may be set")
            return None if value.all else tuple(value.numbers)
        case "Subscript":
            return subscripts.decode(value)
        case "Number":
            return _decode_number(field.name, value)
    return value if isinstance(value, int | float | str | bytes) else tuple(value)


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
