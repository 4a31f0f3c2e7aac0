"""What `with_options` sets."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from opwire._errors import InvalidArgument
from opwire._reports import Report
from opwire._transport.request import Progress
from opwire._wire import messages, parameters


class OptionChanges(TypedDict, total=False):
    timeout: float | None
    algorithm: Mapping[str, str] | None
    deterministic: bool
    workspace_limit: int | None
    tf32: bool
    progress: Progress | None
    report: Callable[[Report], object] | None


@dataclasses.dataclass(frozen=True)
class Options:
    timeout: float | None = None
    algorithm: Mapping[str, str] | None = None
    deterministic: bool = False
    workspace_limit: int | None = None
    tf32: bool = False
    progress: Progress | None = None
    report: Callable[[Report], object] | None = None

    def changed(self, changes: Mapping[str, Any]) -> "Options":
        checked = {name: _checked(name, value) for name, value in changes.items()}
        return dataclasses.replace(self, **checked)

    def apply(self, node: messages.Node, operator: str) -> None:
        if self.algorithm and operator in self.algorithm:
            node.options.algorithm = self.algorithm[operator]
        if self.workspace_limit is not None:
            node.options.workspace_limit = self.workspace_limit
        if self.deterministic:
            node.options.deterministic = True
        if self.tf32:
            node.options.tf32 = True


def _checked(name: str, value: Any) -> Any:
    if name not in _RULES:
        raise TypeError(f"{name!r} is no option; they are {', '.join(_RULES)}")
    if value is None:
        return getattr(Options, name)
    convert, needed = _RULES[name]
    try:
        return convert(value)
    except (TypeError, ValueError, OverflowError):
        raise InvalidArgument(f"{name} is {parameters.brief(value)}; it must be {needed}") from None


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _seconds(value: Any) -> float | None:
    seconds = parameters.real(value)
    _require(seconds > 0)
    return None if math.isinf(seconds) else seconds


def _byte_count(value: Any) -> int:
    count = parameters.integer(value)
    _require(count >= 0)
    return count


def _algorithms(value: Any) -> dict[str, str]:
    _require(isinstance(value, Mapping) and all(isinstance(name, str) for name in value))
    _require(all(name in parameters.OPERATORS or "." in name for name in value))
    _require(all(isinstance(name, str) for name in value.values()))
    return dict(value)


def _callback(value: Any) -> Any:
    _require(callable(value))
    return value


def _plain_callback(value: Any) -> Any:
    _require(not inspect.iscoroutinefunction(value))  # Nothing would await it.
    return _callback(value)


_RULES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "timeout": (_seconds, "a positive number of seconds, or None"),
    "algorithm": (
        _algorithms,
        "a dict from operators to algorithm names, such as {'resize': 'naive'}. "
        f"The operators are {', '.join(parameters.OPERATORS)}",
    ),
    "deterministic": (parameters.flag, "True or False"),
    "workspace_limit": (_byte_count, "a number of bytes, 0 or more, or None"),
    "tf32": (parameters.flag, "True or False"),
    "progress": (_callback, "a function of (done, total), or None"),
    "report": (_plain_callback, "a function of one report, such as print, not async; or None"),
}
