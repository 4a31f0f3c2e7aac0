"""Operators recorded for later. A single call is recorded the same way, and run at once."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from opwire._array_operators import Key
from opwire._errors import InvalidArgument
from opwire._operators import Operators
from opwire._options import Options
from opwire._remote import Remote
from opwire._reports import Plan, TensorType
from opwire._transport.connection import Connection
from opwire._wire import messages, parameters
from opwire._wire.tensors import DType


@dataclass(eq=False, repr=False, slots=True)
class Step:
    """A node whose inputs are still Python objects."""

    operator: str
    node: messages.Node  # Only its parameters and options are set.
    inputs: Mapping[str, Any]
    outputs: int
    number: int = 0
    graph: Recorder | None = None

    @staticmethod
    def record(
        operator: str,
        inputs: Mapping[str, Any],
        arguments: Mapping[str, Any],
        outputs: int,
        options: Options,
        number: int = 0,
        graph: Recorder | None = None,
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
            if isinstance(value, Value) and value._graph is not graph:
                owner = "a graph" if graph is None else "another graph"
                raise InvalidArgument(
                    f"{step}: {name} is a Value of {owner}; pass it to that graph's methods"
                )
            given[name] = _source(value)
        return step

    def values(self) -> list[Value]:
        return [Value(self, output) for output in range(self.outputs)]

    def __repr__(self) -> str:
        return self.operator if self.graph is None else f"node {self.number} ({self.operator})"


def _python_operator(name: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        operands = (other, self) if reflected else (self, other)
        result: Value = getattr(self._graph, name)(*operands)
        return result

    return method


class Value:
    """A result of a graph's node. It has no data: pass it to the graph's operators or to `run`.

    Python's operators and basic indexing add nodes to its graph. `==` does not: use `equal`.
    """

    __array_ufunc__ = None  # Makes NumPy leave `array + value` to this class.

    def __init__(self, step: Step, output: int) -> None:
        self._step = step
        self._output = output

    @property
    def shape(self) -> tuple[int, ...]:
        """Asks the server's planner, once. Nothing runs or is uploaded."""
        return self._type.shape

    @property
    def dtype(self) -> DType:
        """Asks the server's planner, as `shape` does."""
        return self._type.dtype

    @property
    def _type(self) -> TensorType:
        return self._graph._output_types(self)[self._output]

    @property
    def _graph(self) -> Recorder:
        assert self._step.graph is not None  # A single call's values never leave the client.
        return self._step.graph

    __add__, __radd__ = _python_operator("add"), _python_operator("add", reflected=True)
    __sub__, __rsub__ = _python_operator("subtract"), _python_operator("subtract", reflected=True)
    __mul__, __rmul__ = _python_operator("multiply"), _python_operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = (
        _python_operator("divide"),
        _python_operator("divide", reflected=True),
    )
    __matmul__, __rmatmul__ = _python_operator("matmul"), _python_operator("matmul", reflected=True)
    __and__, __rand__ = (
        _python_operator("bitwise_and"),
        _python_operator("bitwise_and", reflected=True),
    )
    __or__, __ror__ = _python_operator("bitwise_or"), _python_operator("bitwise_or", reflected=True)
    __lt__, __le__ = _python_operator("less"), _python_operator("less_equal")
    __gt__, __ge__ = _python_operator("greater"), _python_operator("greater_equal")

    def __neg__(self) -> Value:
        return self._graph.negative(self)

    def __abs__(self) -> Value:
        return self._graph.abs(self)

    def __invert__(self) -> Value:
        return self._graph.bitwise_invert(self)

    def __getitem__(self, key: Key) -> Value:
        return self._graph.getitem(self, key)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a Value has no data, so it is neither true nor false. Use & | ~ in place of and, or, "
            "not; its graph's where() in place of if; or run() to get an array"
        )

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "a Value cannot be iterated. Index it, as in [x[n] for n in range(x.shape[0])], "
            "or pass it to its graph's run() to get an array"
        )

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a Value has no data; pass it to its graph's run() to get an array")

    def __repr__(self) -> str:
        return f"<opwire.Value: output {self._output} of {self._step}>"


class _InputValue(Value):
    """What `value()` returns. It has no node: wherever it is used, its tensor replaces it."""

    def __init__(self, graph: Recorder, tensor: Remote | ArrayLike) -> None:
        self._owner, self._tensor = graph, tensor

    @property
    def _type(self) -> TensorType:
        tensor = self._tensor if isinstance(self._tensor, Remote) else np.asarray(self._tensor)
        return TensorType(tensor.shape, tensor.dtype)

    @property
    def _graph(self) -> Recorder:
        return self._owner

    def __repr__(self) -> str:
        return f"<opwire.Value: an input of type {type(self._tensor).__name__}>"


def _source(operand: Any) -> Any:
    return operand._tensor if isinstance(operand, _InputValue) else operand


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


class Recorder(Operators[Operand, Value, tuple[Value, Value], tuple[Value, Value, Value], Value]):
    """The operator methods of a graph. They send nothing."""

    def __init__(self, connection: Connection, options: Options) -> None:
        self._connection = connection
        self._options = options
        self._numbers = itertools.count()
        self._planned: dict[str, tuple[TensorType, ...]] = {}  # The outputs of each node.

    def value(self, tensor: Operand) -> Value:
        """An array or a remote tensor as a `Value`, for Python's operators and indexing."""
        if isinstance(tensor, Keep):
            raise InvalidArgument("value: tensor is a keep(...); only run() takes those")
        if isinstance(tensor, Value):
            self._check_own(tensor)
            return tensor
        return _InputValue(self, tensor)

    @abstractmethod
    def _plan_now(self, value: Value) -> Plan:
        """Asks the server for a plan, and blocks until it comes."""

    def _output_types(self, value: Value) -> tuple[TensorType, ...]:
        """The output types of the value's node. Those of the nodes that feed it are cached too."""
        name = str(value._step.number)
        if name not in self._planned:
            self._planned |= {node.name: node.outputs for node in self._plan_now(value).nodes}
        return self._planned[name]

    def _check_own(self, operand: Any) -> None:
        if isinstance(operand, Value) and operand._graph is not self:
            raise InvalidArgument(f"{operand!r} belongs to another graph")

    def _apply(
        self, operator: str, inputs: Mapping[str, Any], parameters: Mapping[str, Any], outputs: int
    ) -> Value | tuple[Value, ...]:
        number = next(self._numbers)
        step = Step.record(operator, inputs, parameters, outputs, self._options, number, self)
        values = step.values()
        return values[0] if outputs == 1 else tuple(values)

    def _wanted(self, values: Any) -> tuple[list[Any], bool]:
        """Returns the argument of `run` or `plan` as a list, and whether it was a list already."""
        if isinstance(values, Mapping | Set | ValuesView | Iterator):
            raise InvalidArgument(
                f"values is a {type(values).__name__}; it must be a value, or a list of them"
            )
        several = isinstance(values, list | tuple)
        wanted = []
        for entry in values if several else [values]:
            value = entry.value if isinstance(entry, Keep) else entry
            self._check_own(value)
            wanted.append(Keep(_source(value)) if isinstance(entry, Keep) else _source(value))
        return wanted, several
