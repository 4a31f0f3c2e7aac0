"""Presents an operator as a model."""

import difflib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from opwire._wire.parameters import brief
from opwire._wire.status import Reason
from opwire._wire.tensors import dtype_code
from opwire_kernels.operators import Operator
from opwire_kernels.ops.arrays.definitions import ListOperator
from opwire_kernels.plugins.definition import Plugin
from opwire_kernels.tensors import TensorSpec
from opwire_server._errors import CallError
from opwire_server._frontend.inference.tensors import DATATYPE_OF_CODE

VERSION = "1"
PLATFORM = "opwire"


def exists(operators: Mapping[str, Operator], name: str, version: str) -> bool:
    return name in operators and version in ("", VERSION)


def find(operators: Mapping[str, Operator], name: str, version: str) -> Operator:
    if not exists(operators, name, version):
        wanted = brief(name) + (f" of version {brief(version)}" if version else "")
        nearest_first = difflib.get_close_matches(name[:128], operators, len(operators), cutoff=0)
        raise CallError(
            Reason.UNKNOWN_MODEL,
            f"there is no model {wanted}; they are {', '.join(nearest_first)}, "
            f"of version {VERSION}",
        )
    return operators[name]


def output_names(operator: Operator, count: int) -> tuple[str, ...]:
    if count == 1:
        return ("y",)
    return operator.outputs or tuple(f"y{number}" for number in range(count))


@functools.cache
def metadata(operator: Operator) -> dict[str, Any]:
    """Describes a typical call, since the protocol allows each tensor one datatype and one rank."""
    described: dict[str, Any] = {"name": operator.name, "versions": [VERSION], "platform": PLATFORM}
    if isinstance(operator, Plugin):  # A plug-in has no sample call to take types from.
        return described | {"inputs": [{"name": name} for name in operator.inputs]}
    arrays, parameters = operator.split(max(operator.probes(), key=_how_typical))
    inputs = [None if array is None else TensorSpec.of(array) for array in arrays]
    if isinstance(operator, ListOperator):
        operator = operator.of_length(len(inputs))
    outputs = operator.problem(inputs, parameters).outputs
    return described | {
        "inputs": list(map(_describe, operator.inputs, inputs)),
        "outputs": list(map(_describe, output_names(operator, len(outputs)), outputs)),
    }


def _how_typical(arguments: Mapping[str, Any]) -> tuple[int, bool, bool]:
    """Best is a call with every input, on a batch of float32 images."""
    arrays = [value for value in arguments.values() if isinstance(value, np.ndarray)]
    arrays = arrays or arguments["arrays"]
    return len(arrays), arrays[0].dtype == np.float32, arrays[0].ndim == 4


def _describe(name: str, spec: TensorSpec | None) -> dict[str, Any]:
    if spec is None:
        return {"name": name}
    datatype = DATATYPE_OF_CODE[dtype_code(spec.dtype)]
    return {"name": name, "datatype": datatype, "shape": [-1] * spec.rank}
