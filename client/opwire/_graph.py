"""Operators recorded for later. A single call is recorded the same way, and run at once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Set, ValuesView
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from opwire._errors import InvalidArgument
from opwire._operators import Operators
from opwire._options import Options
from opwire._remote import Remote
from opwire._transport.connection import Connection
from opwire._wire import messages, parameters


@dataclass(eq=False, repr=False, slots=True)
class Step:
    """A node whose inputs are still Python objects."""

    operator: str
    node: messages.Node  # Only its parameters and options are set.
    inputs: Mapping[str, Any]
    outputs: int
    number: int = 0
    graph: object = None  # Tells graphs apart without keeping them alive.

    @staticmethod
    def record(
        operator: str,
        inputs: Mapping[str, Any],
        arguments: Mapping[str, Any],
        outputs: int,
        options: Options,
        number: int = 0,
        graph: object = None,
    ) -> Step:
        node = messages.Node()
        given = {name: value for name, value in inputs.items() if value is not None}
        step = Step(operator, node, given, outputs, number, graph)
        try:
            parameters.encode(operator, arguments, node)
        except parameters.ParameterError as error:
            raise InvalidArgument(f"{step}: {error}") from None
        options.apply(node, operator)
        for name, value in given.items():
            if isinstance(value, Keep):
                raise InvalidArgument(f"{step}: {name} is a keep(...); only run() takes those")
            if isinstance(value, Value) and value._step.graph is not graph:
                owner = "a graph" if graph is None else "another graph"
                raise InvalidArgument(
                    f"{step}: {name} is a Value of {owner}; pass it to that graph's methods"
                )
        return step

    def values(self) -> list[Value]:
        return [Value(self, output) for output in range(self.outputs)]

    def __repr__(self) -> str:
        return self.operator if self.graph is None else f"node {self.number} ({self.operator})"


class Value:
    """A result of a graph's node. It has no data: pass it to the graph's operators or to `run`."""

    def __init__(self, step: Step, output: int) -> None:
        self._step = step
        self._output = output

    def __repr__(self) -> str:
        return f"<opwire.Value: output {self._output} of {self._step}>"

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a Value has no data; pass it to its graph's run() to get an array")


Operand: TypeAlias = Value | Remote | ArrayLike


@dataclass(frozen=True, eq=False)
class Keep:
    value: Operand


def keep(value: Operand) -> Keep:
    """Asks a graph's `run` to leave a value on the server, and return a remote tensor for it."""
    return Keep(value)


def keep_array(array: ArrayLike) -> Keep:
    if isinstance(array, Value):
        raise InvalidArgument("put takes an array; for a Value, use its graph's run(keep(value))")
    return Keep(array)


class Recorder(Operators[Operand, Value, tuple[Value, Value, Value]]):
    """The operator methods of a graph. They send nothing."""

    def __init__(self, connection: Connection, options: Options) -> None:
        self._connection = connection
        self._options = options
        self._numbers = itertools.count()
        self._identity = object()

    def _apply(
        self, operator: str, inputs: Mapping[str, Any], parameters: Mapping[str, Any], outputs: int
    ) -> Value | tuple[Value, ...]:
        number = next(self._numbers)
        step = Step.record(
            operator, inputs, parameters, outputs, self._options, number, self._identity
        )
        values = step.values()
        return values[0] if outputs == 1 else tuple(values)

    def _wanted(self, values: Any) -> tuple[list[Any], bool]:
        """What `run` or `plan` was given, as a list, and whether it was one."""
        if isinstance(values, Mapping | Set | ValuesView | Iterator):
            raise InvalidArgument(
                f"values is a {type(values).__name__}; it must be a value, or a list of them"
            )
        several = isinstance(values, list | tuple)
        wanted = list(values) if several else [values]
        for entry in wanted:
            value = entry.value if isinstance(entry, Keep) else entry
            if isinstance(value, Value) and value._step.graph is not self._identity:
                raise InvalidArgument(f"{value!r} belongs to another graph")
        return wanted, several
