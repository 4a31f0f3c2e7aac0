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
_MARSHAL_VERSION = 2  # Later ones write the same value in several ways.

_programs: dict[Hashable, tuple[bytes, ResultSize]] = {}


def program_of_call(
    operator: str,
    inputs: Mapping[str, Any],
    parameters: Mapping[str, Any],
    outputs: int,
    options: Options,
) -> Program | None:
    """None unless its inputs are all different, and each is an ndarray or a remote tensor."""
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
    # As keys, 1, 1.0 and True would be one value, and a list none. Marshalled, they all differ.
    choices = options.algorithm, options.deterministic, options.workspace_limit, options.tf32
    settings: Any = parameters, choices
    try:
        key = marshal.dumps(settings, _MARSHAL_VERSION), *signature
    except ValueError:
        return None
    if (known := _programs.get(key)) and (program := Program.again(*known, arrays, remotes)):
        return program
    program = Program(Step.record(operator, inputs, parameters, outputs, options).values())
    # Two arrays may be views of the same elements, which only a new Program sends once.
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
