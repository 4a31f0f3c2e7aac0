"""Valid calls of every operator."""

import itertools

from opwire_kernels.families import operators


def small_calls(per_operator):
    """Yields (operator, its tensors and parameters)."""
    for name, operator in operators().items():
        for arguments in itertools.islice(operator.probes(), per_operator):
            yield name, {**dict.fromkeys(operator.inputs), **arguments}
