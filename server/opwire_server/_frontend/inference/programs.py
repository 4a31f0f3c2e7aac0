"""Turns a ModelInferRequest into a program of one node, and its results into a response."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from opwire._wire import messages, parameters
from opwire._wire.parameters import brief
from opwire._wire.status import Reason
from opwire_kernels.operators import Operator
from opwire_kernels.plugins.definition import Plugin
from opwire_server._errors import CallError, malformed
from opwire_server._frontend.inference import models, tensors

# Parameters that stock clients add for Triton's scheduler, or for HTTP. They change no result.
_HINTS = {"priority", "timeout", "binary_data", "binary_data_size", "binary_data_output"}
_HINT_PREFIX = "triton_"
_OUTPUT_PREFIX = "output "
_MAX_TEXT_LENGTH = 2**17  # Room for the scales of some 5,000 channels.
_TUPLES_TO_LISTS = str.maketrans("()", "[]")


def build(operator: Operator, request: Any) -> messages.Program:
    """Builds the program with one placeholder output, which `name_outputs` replaces."""
    _check_tensors(operator, [*request.inputs, *request.outputs])
    program = messages.Program()
    node = program.nodes.add(outputs=[_OUTPUT_PREFIX])
    program.results.add(name=node.outputs[0])
    for tensor in request.inputs:
        program.inputs.add(name=tensor.name, type=tensors.read_type(operator.name, tensor))
        node.inputs[tensor.name] = tensor.name
    given = {
        name: _value(entry, is_text=_takes_text(operator, name))
        for name, entry in _without_hints(request.parameters).items()
    }
    try:
        parameters.encode(operator.name, given, node)
    except parameters.ParameterError as error:
        raise CallError(Reason.BAD_ARGUMENT, f"{operator.name}: {error}") from None
    return program


def name_outputs(program: messages.Program, operator: Operator, count: int, request: Any) -> None:
    node = program.nodes[0]
    # An input may be called y too, and every value needs a name of its own.
    names = {name: f"{_OUTPUT_PREFIX}{name}" for name in models.output_names(operator, count)}
    node.outputs[:] = names.values()
    del program.results[:]
    for name in [output.name for output in request.outputs] or names:
        if name not in names:
            raise malformed(
                f"{operator.name}: {brief(name)} is no output; they are {', '.join(names)}"
            )
        program.results.add(name=names[name])


def describe_results(
    program: messages.Program, outputs: Sequence[messages.Output]
) -> list[dict[str, Any]]:
    return [
        {
            "name": result.name.removeprefix(_OUTPUT_PREFIX),
            "datatype": tensors.DATATYPE_OF_CODE[output.type.dtype],
            "shape": output.type.shape,
        }
        for result, output in zip(program.results, outputs, strict=True)
    ]


def _check_tensors(operator: Operator, declared: Sequence[Any]) -> None:
    for tensor in declared:
        if extensions := _without_hints(tensor.parameters):
            raise CallError(
                Reason.UNKNOWN_FEATURE,
                f"{operator.name}: {brief(tensor.name)} has the parameter "
                f"{brief(min(extensions))}; only the request takes parameters here",
            )


def _without_hints(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in given.items()
        if name not in _HINTS and not name.startswith(_HINT_PREFIX)
    }


def _takes_text(operator: Operator, name: str) -> bool:
    if isinstance(operator, Plugin):
        form = operator.signature.forms.get(name)
        return form is not None and form.takes_text
    return parameters.is_text(operator.name, name)


def _value(parameter: Any, *, is_text: bool) -> Any:
    """A string may stand for a list, a number or a flag, as JSON or as Python prints it."""
    kind = parameter.WhichOneof("parameter_choice")
    value = getattr(parameter, kind) if kind else None
    if isinstance(value, str) and len(value) <= _MAX_TEXT_LENGTH and not is_text:
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value.lower().translate(_TUPLES_TO_LISTS))
        with contextlib.suppress(ValueError):
            return float(value)
    return value
