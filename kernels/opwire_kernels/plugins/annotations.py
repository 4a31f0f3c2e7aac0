"""Checks a caller's value against the annotation of a plug-in's parameter."""

import collections.abc
import contextlib
import numbers
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire_kernels.checks import either


@dataclass(frozen=True)
class Form:
    """The values that an annotation allows."""

    description: str  # Completes "it must be".
    # Gives the value as the annotated type. Raises TypeError, ValueError or OverflowError.
    convert: Callable[[Any], Any]
    takes_text: bool = False


def form_of(annotation: Any) -> Form:
    """Raises TypeError if a client cannot send values of this type."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is None and isinstance(annotation, type) and annotation in _SCALARS:
        return _SCALARS[annotation]
    if origin is typing.Literal:
        return _first_of([_exactly(part) for part in parts])
    if origin in (typing.Union, types.UnionType):
        return _first_of([form_of(part) for part in parts])
    if origin is tuple and parts and parts[-1] is not ...:
        return _fixed_tuple([form_of(part) for part in parts])
    if origin in (tuple, list, collections.abc.Sequence) and parts:
        return _sequence(form_of(parts[0]), list if origin is list else tuple)
    raise TypeError(annotation)


def _require(condition: bool) -> None:
    if not condition:
        raise TypeError


def _none(value: Any) -> None:
    _require(value is None)


def _flag(value: Any) -> bool:
    _require(isinstance(value, numbers.Integral | np.bool_) and value in (0, 1))
    return bool(value)


def _real(value: Any) -> float:
    _require(isinstance(value, numbers.Real) and not isinstance(value, bool))
    return float(value)


def _integer(value: Any) -> int:
    """Takes a whole float too, such as `448 / 2`."""
    _require(_real(value).is_integer())
    return int(value)


def _text(value: Any) -> str:
    _require(isinstance(value, str))
    return str(value)


_SCALARS: dict[type, Form] = {
    type(None): Form("None", _none),
    bool: Form("True or False", _flag),
    int: Form("an integer", _integer),
    float: Form("a number", _real),
    str: Form("a string", _text, takes_text=True),
}


def _exactly(choice: Any) -> Form:
    scalar = form_of(type(choice))

    def convert(value: Any) -> Any:
        _require(scalar.convert(value) == choice)
        return choice

    return Form(repr(choice), convert, scalar.takes_text)


def _first_of(forms: list[Form]) -> Form:
    def convert(value: Any) -> Any:
        fits = []
        for form in forms:
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                fits.append(form.convert(value))
        _require(bool(fits))
        # For `int | float`, 2.0 stays a float.
        return next((fit for fit in fits if type(fit) is type(value)), fits[0])

    description = either(form.description for form in forms)
    return Form(description, convert, any(form.takes_text for form in forms))


def _elements(value: Any) -> list[Any]:
    _require(isinstance(value, list | tuple | range | np.ndarray))
    return list(value)


def _sequence(element: Form, container: Callable[[Any], Any]) -> Form:
    return Form(
        f"a sequence, each element {element.description}",
        lambda value: container(map(element.convert, _elements(value))),
    )


def _fixed_tuple(forms: list[Form]) -> Form:
    def convert(value: Any) -> tuple[Any, ...]:
        pairs = zip(forms, _elements(value), strict=True)
        return tuple(form.convert(element) for form, element in pairs)

    parts = ", ".join(form.description for form in forms)
    return Form(f"a sequence of {len(forms)} ({parts})", convert)
