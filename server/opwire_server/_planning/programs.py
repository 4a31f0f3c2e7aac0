"""Checks a program's structure, and reads its nodes into Python values."""

import difflib
import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from opwire._wire import messages, parameters
from opwire._wire.parameters import brief
from opwire._wire.status import Reason
from opwire_kernels.algorithms import Options
from opwire_kernels.operators import Operator
from opwire_kernels.ops.arrays.definitions import ListOperator
from opwire_kernels.plugins.definition import Plugin
from opwire_kernels.tensors import TensorSpec
from opwire_server._config.limits import Limits
from opwire_server._errors import CallError, malformed
from opwire_server._planning import requests


@dataclass(frozen=True)
class Node:
    name: str
    subject: str  # The node's name in error messages.
    operator: Operator
    inputs: tuple[str | None, ...]  # Value names, in the operator's order.
    outputs: tuple[str, ...]
    parameters: Mapping[str, Any]
    options: Options


@dataclass(frozen=True)
class Program:
    inputs: Mapping[str, TensorSpec]
    input_subjects: Mapping[str, str]
    nodes: tuple[Node, ...]
    results: tuple[tuple[str, bool], ...]  # (value name, whether it is kept)


async def read_program(
    message: messages.Program,
    operators: Mapping[str, Operator],
    limits: Limits,
    pause_if_due: Callable[[], Awaitable[None]],
) -> Program:
    _check_counts(message, limits)
    defined: set[str] = set()
    for declared in message.inputs:
        _define(defined, declared.name, "an input")
    nodes = []
    for position, entry in enumerate(message.nodes):
        nodes.append(_read_node(entry, position, operators, defined, alone=len(message.nodes) == 1))
        await pause_if_due()
    for result in message.results:
        if result.name not in defined:
            raise malformed(f"the result {brief(result.name)} is no input, and no node's output")
    # Errors name an input by the argument that it is first passed as, which its caller knows.
    subjects = {declared.name: f"input {brief(declared.name)}" for declared in message.inputs}
    for node in reversed(nodes):
        for argument, value in reversed(list(zip(node.operator.inputs, node.inputs, strict=True))):
            if value in subjects:
                subjects[value] = f"{node.subject}: {argument}"
    inputs = {}
    for declared in message.inputs:
        inputs[declared.name] = requests.read_type(declared.type, subjects[declared.name])
        await pause_if_due()
    results = tuple((result.name, result.keep) for result in message.results)
    return Program(inputs, subjects, tuple(nodes), results)


def _check_counts(message: messages.Program, limits: Limits) -> None:
    if not message.results:
        raise malformed("the program has no results; it must name at least one value")
    for what, count, limit in (
        ("nodes", len(message.nodes), limits.nodes),
        ("inputs", len(message.inputs), limits.inputs),
        ("results", len(message.results), limits.results),
        ("bytes", message.ByteSize(), limits.program_bytes),
    ):
        if count > limit:
            raise CallError(
                Reason.COUNT_LIMIT, f"the program has {count} {what}; the limit is {limit}"
            )


def _define(defined: set[str], name: str, owner: str) -> None:
    if not 0 < len(name) <= requests.MAX_NAME_LENGTH or name in defined:
        raise malformed(
            f"{owner} is named {brief(name)}; every value needs a name of its own, "
            f"of 1 to {requests.MAX_NAME_LENGTH} characters"
        )
    defined.add(name)


def _read_node(
    node: messages.Node,
    position: int,
    operators: Mapping[str, Operator],
    defined: set[str],
    *,
    alone: bool,
) -> Node:
    name = node.name or str(position)
    label = f"node {name if name.isascii() and name.isdigit() and len(name) < 20 else brief(name)}"
    operator = _find_operator(node, operators, label)
    subject = operator.name if alone and not node.name else f"{label} ({operator.name})"
    if isinstance(operator, ListOperator):
        operator = operator.of_length(len(node.inputs))
    inputs = _read_inputs(node, operator, subject)
    for argument, value in inputs.items():
        if value not in defined:
            raise malformed(
                f"{subject}: {argument} is {brief(value)}, which is not defined before it"
            )
    if operator.outputs and len(node.outputs) != len(operator.outputs):
        raise malformed(
            f"{subject}: outputs has {len(node.outputs)} names; it needs {len(operator.outputs)}"
        )
    for output in node.outputs:
        _define(defined, output, f"an output of {subject}")
    return Node(
        name,
        subject,
        operator,
        tuple(inputs.get(argument) for argument in operator.inputs),
        tuple(node.outputs),
        _read_parameters(node, operator, subject),
        _read_options(node.options, subject),
    )


def _find_operator(node: messages.Node, operators: Mapping[str, Operator], label: str) -> Operator:
    name = parameters.operator_of(node)
    if not name:
        known = ", ".join(parameters.OPERATORS)
        raise malformed(f"{label} has no operator; it must set one of {known}, or plugin")
    if node.HasField("plugin") and not isinstance(operators.get(name), Plugin):
        raise CallError(Reason.UNKNOWN_OPERATOR, _no_such_plugin(node.plugin.name, operators))
    return operators[name]


def _no_such_plugin(name: str, operators: Mapping[str, Operator]) -> str:
    plugins = [known for known, operator in operators.items() if isinstance(operator, Plugin)]
    if not plugins:
        return f"there is no operator {brief(name)}: this server was started without --plugins"
    nearest = difflib.get_close_matches(name[: requests.MAX_NAME_LENGTH], plugins, cutoff=0)
    return f"there is no operator {brief(name)}; the nearest are {', '.join(nearest)}"


def _read_inputs(node: messages.Node, operator: Operator, subject: str) -> dict[str, str]:
    """Maps the operator's input names to the names of values."""
    positions = {}
    if isinstance(operator, Plugin):
        positions = {f"#{number}": name for number, name in enumerate(operator.inputs)}
    inputs, known = {}, set(operator.inputs)
    for key, value in node.inputs.items():
        argument = positions.get(key, key)
        if argument not in known:
            what = "there are too many tensors" if key[:1] == "#" else f"{brief(key)} is no input"
            raise malformed(f"{subject}: {what}; they are {', '.join(operator.inputs) or 'none'}")
        if argument in inputs:
            raise malformed(f"{subject}: {argument} is given by name and by position")
        inputs[argument] = value
    return inputs


def _read_parameters(node: messages.Node, operator: Operator, subject: str) -> dict[str, Any]:
    try:
        given = parameters.decode(node)
    except parameters.UnknownValueError as unknown:
        raise requests.unknown_feature(f"{unknown} in {subject}") from None
    except parameters.ParameterError as error:
        raise CallError(Reason.BAD_ARGUMENT, f"{subject}: {error}") from None
    if isinstance(operator, Plugin):
        return given  # A plug-in checks its own parameters.
    for name in _required_parameters(operator.check):
        if name not in given:
            raise CallError(
                Reason.BAD_ARGUMENT, f"{subject}: {name} is missing or empty; it has no default"
            )
    return given


@functools.cache
def _required_parameters(check: Callable[..., Any]) -> list[str]:
    return [
        parameter.name
        for parameter in inspect.signature(check).parameters.values()
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty
    ]


def _read_options(options: messages.NodeOptions, subject: str) -> Options:
    if options.workspace_limit < 0:
        raise CallError(
            Reason.BAD_ARGUMENT,
            f"{subject}: workspace_limit is {options.workspace_limit}; it must be 0 or more",
        )
    return Options(
        options.algorithm[: requests.MAX_NAME_LENGTH] if options.HasField("algorithm") else None,
        options.workspace_limit if options.HasField("workspace_limit") else None,
        options.deterministic,
        options.tf32,
    )
