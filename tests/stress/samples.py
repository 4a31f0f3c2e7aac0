"""Valid calls of every operator."""

import itertools

from opwire._files import split
from opwire_kernels.families import operators


def small_calls(per_operator):
    """Yields (operator, its tensors and parameters)."""
    for name, operator in operators().items():
        for arguments in itertools.islice(operator.probes(), per_operator):
            yield name, {**dict.fromkeys(operator.inputs), **arguments}


def for_the_client(arguments):
    """Its methods take image files, where the operators take two tensors."""
    if "lengths" not in arguments:
        return arguments
    others = dict(arguments)
    return {"files": split(others.pop("data"), others.pop("lengths")), **others}
