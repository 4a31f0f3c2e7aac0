"""Converts between the keys of NumPy's basic indexing and their messages."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from opwire._wire import messages

_ENDS = ("start", "stop", "step")
_LONGEST = 2**63 - 1  # No axis is longer, so clamping a slice to this does not change it.


def encode(key: Any) -> list[messages.Subscript]:
    """Raises TypeError or ValueError. The Open Inference port passes text, such as ":, 1:3"."""
    if isinstance(key, str):
        key = tuple(map(_parse, key.split(",")))
    return [_encode(entry) for entry in (key if isinstance(key, tuple) else [key])]


def decode(key: Iterable[messages.Subscript]) -> tuple[Any, ...]:
    return tuple(map(_decode, key))


def _encode(entry: Any) -> messages.Subscript:
    if entry is None:
        return messages.Subscript()
    if entry is ...:
        return messages.Subscript(ellipsis=True)
    if isinstance(entry, slice):
        ends = {
            name: min(max(operator.index(end), -_LONGEST), _LONGEST)
            for name in _ENDS
            if (end := getattr(entry, name)) is not None
        }
        return messages.Subscript(range=messages.Subscript.Range(**ends))
    # NumPy would take these as a mask or an index array.
    if isinstance(entry, bool | np.bool_) or np.ndim(entry):
        raise TypeError
    return messages.Subscript(position=operator.index(entry))


def _decode(entry: messages.Subscript) -> Any:
    if entry.HasField("range"):
        ends: Any = entry.range
        return slice(*(getattr(ends, name) if ends.HasField(name) else None for name in _ENDS))
    if entry.HasField("position"):
        return entry.position
    return ... if entry.ellipsis else None


def _parse(text: str) -> Any:
    text = text.strip()
    if ":" in text:
        return slice(*(int(end) if end.strip() else None for end in text.split(":")))
    return None if text == "None" else ... if text == "..." else int(text)
