"""Remembers the programs of single calls, so that a call that is repeated encodes nothing."""

import marshal
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from opwire._files import ENCODER
from opwire._graph import Step
from opwire._options import Options
from opwire._program import Program
from opwire._remote import Remote
from opwire._transport.lanes import SMALL_BYTES
from opwire._transport.request import ResultSize

_MAX_PROGRAMS = 1024
_MAX_PROGRAM_BYTES = 4096
_MARSHAL_VERSION = 2  # Later versions can write the same value in several ways.

_programs: dict[Hashable, tuple[bytes, ResultSize]] = {}


def program_of_call(
    operator: str,
    inputs: Mapping[str, Any],
    parameters: Mapping[str, Any],
    outputs: int,
    options: Options,
) -> Program | None:
    """The call's program, or None unless its inputs are distinct ndarrays or remote tensors."""
    if operator == ENCODER:
        return None
    arrays, remotes = [], []
    signature: list[Hashable] = [operator, outputs]
    for name, value in inputs.items():
        if type(value) is np.ndarray:
            arrays.append(value)
            signature += name, value.shape, value.dtype
        elif isinstance(value, Remote):
            remotes.append(value)
            signature += name, value._handle
        elif value is not None:
            return None
    if len(arrays) > 1 and len(set(map(id, arrays))) < len(arrays):
        return None
    # Marshal the settings: in a plain key, 1, 1.0 and True would be equal, and a list is
    # unhashable.
    choices = options.algorithm, options.deterministic, options.workspace_limit, options.tf32
    settings: Any = parameters, choices
    try:
        key = marshal.dumps(settings, _MARSHAL_VERSION), *signature
    except ValueError:
        return None
    if (known := _programs.get(key)) and (program := Program.again(*known, arrays, remotes)):
        return program
    program = Program(Step.record(operator, inputs, parameters, outputs, options).values())
    # A remembered program sends each array, even two views of the same elements. So remember only
    # programs that sent each, and for which sending one twice would cost little.
    each_travels = (len(program.arrays), len(program.leases)) == (len(arrays), len(remotes))
    little_to_save = len(arrays) < 2 or program.input_bytes <= SMALL_BYTES
    short = len(program.serialized) <= _MAX_PROGRAM_BYTES
    if each_travels and little_to_save and short and _is_plain(settings):
        if len(_programs) >= _MAX_PROGRAMS:
            _programs.clear()
        _programs[key] = program.serialized, program.result_size
    return program


def _is_plain(value: Any) -> bool:
    """Marshal writes NumPy's values as bare bytes, so two of different types could share a key."""
    if type(value) is dict:
        return all(map(_is_plain, value.values()))
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)
