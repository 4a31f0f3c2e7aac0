"""What a plug-in's function takes, as read from its signature."""

import inspect
import reprlib
import types
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from opwire_kernels.errors import RejectedError
from opwire_kernels.plugins.annotations import Form, form_of

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_SCALAR_ANNOTATIONS = (bool, int, float, str, "bool", "int", "float", "str")
_ALLOWED = "bool, int, float, str, a Literal, or a sequence or optional of those"


class Signature:
    """Raises TypeError for a function that a client could not call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        declared = list(inspect.signature(function).parameters.values())
        if not declared or declared[0].kind not in _POSITIONAL:
            raise TypeError("its first parameter must be the array module, `xp`")
        self._namespace = getattr(inspect.unwrap(function), "__globals__", {})
        self.tensors: list[str] = []
        self.optional_tensors: list[str] = []
        self.forms: dict[str, Form] = {}
        self._defaults: dict[str, Any] = {}
        for parameter in declared[1:]:
            if parameter.kind in _POSITIONAL:
                self._add_tensor(parameter)
            elif parameter.kind is Parameter.KEYWORD_ONLY:
                self._add_parameter(parameter)
            else:
                raise TypeError(f"it takes {parameter}; every tensor and parameter needs a name")

    def _add_tensor(self, tensor: Parameter) -> None:
        has_default = tensor.default is not Parameter.empty
        looks_like_parameter = tensor.annotation in _SCALAR_ANNOTATIONS
        if looks_like_parameter or (has_default and tensor.default is not None):
            raise TypeError(
                f"{tensor.name} is positional, which makes it a tensor; "
                f"to make it a parameter, write `*, {tensor}`"
            )
        self.tensors.append(tensor.name)
        if has_default:
            self.optional_tensors.append(tensor.name)

    def _add_parameter(self, parameter: Parameter) -> None:
        name, annotation = parameter.name, parameter.annotation
        if name == "outputs":
            raise TypeError("a parameter cannot be named outputs: `call` has one of that name")
        if annotation is Parameter.empty:
            raise TypeError(f"{name} has no annotation; it must be {_ALLOWED}")
        # Resolve this annotation alone: a tensor's may name a module that only type checkers
        # import.
        alone = types.SimpleNamespace(__annotations__={name: annotation})
        try:
            hint = typing.get_type_hints(alone, self._namespace)[name]
            self.forms[name] = form_of(hint | None if parameter.default is None else hint)
        except (TypeError, NameError, AttributeError):
            raise TypeError(
                f"{name} is annotated {inspect.formatannotation(annotation)}, which cannot "
                f"travel; it must be {_ALLOWED}, such as Sequence[int]"
            ) from None
        if parameter.default is not Parameter.empty:
            self._defaults[name] = parameter.default

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Converts the given parameters to their annotated types, and fills in the defaults."""
        for name in given.keys() - self.forms.keys():
            if name in self.tensors:
                raise RejectedError(f"{name} is a tensor; pass it by position")
            known = f"they are {', '.join(self.forms)}" if self.forms else "it takes none"
            raise RejectedError(f"{reprlib.repr(name)} is no parameter; {known}")
        values = dict(self._defaults)
        for name, form in self.forms.items():
            if name not in given and name not in values:
                raise RejectedError(f"{name} is missing; it must be {form.description}")
            try:
                values[name] = form.convert(given[name]) if name in given else values[name]
            except (TypeError, ValueError, OverflowError):
                raise RejectedError(
                    f"{name} is {reprlib.repr(given[name])}; it must be {form.description}"
                ) from None
        return values

    def adapt(self, role: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Lets `shapes`, `work` or `workspace` leave out the parameters that it has no use for."""
        if not callable(function):
            raise TypeError(f"{role} is {reprlib.repr(function)}; it must be a function")
        theirs = inspect.signature(function)
        takes_all = any(each.kind is Parameter.VAR_KEYWORD for each in theirs.parameters.values())
        wanted = [name for name in self.forms if takes_all or name in theirs.parameters]
        try:
            theirs.bind(*self.tensors, **dict.fromkeys(wanted))
        except TypeError as error:
            arguments = ", ".join([*self.tensors, *(f"{name}=..." for name in self.forms)])
            raise TypeError(f"{role} cannot be called as {role}({arguments}): {error}") from None
        return lambda *specs, **values: function(*specs, **{name: values[name] for name in wanted})
