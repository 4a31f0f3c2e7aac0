"""The NumPy reference as an algorithm: it runs on the host, for small calls that ask for it."""

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from opwire_kernels.devices.base import Device
from opwire_kernels.operators import Operator, Problem
from opwire_kernels.stopping import stoppable
from opwire_kernels.tensors import TensorSpec

NAME = "naive"
MAX_WORK = 1 << 28
MAX_FOOTPRINT = 512 << 20
_BYTES_PER_ELEMENT = 48  # Six float64 temporaries.


def footprint(problem: Problem, inputs: Sequence[TensorSpec | None]) -> int:
    elements = sum(tensor.size for tensor in (*inputs, *problem.outputs) if tensor is not None)
    return _BYTES_PER_ELEMENT * elements + problem.reference_extra_bytes


def objection(problem: Problem, inputs: Sequence[TensorSpec | None]) -> str | None:
    if problem.work > MAX_WORK or footprint(problem, inputs) > MAX_FOOTPRINT:
        return (
            f"serves only small calls, up to {MAX_WORK} units of work "
            f"and {MAX_FOOTPRINT >> 20} MiB of temporaries"
        )
    return None


def run(
    device: Device[Any],
    operator: Operator,
    problem: Problem,
    inputs: Sequence[Any],
    raise_if_unwanted: Callable[[], None] | None,
) -> tuple[Any, ...]:
    arrays = [None if tensor is None else device.to_host(tensor) for tensor in inputs]
    with stoppable(raise_if_unwanted, _is_in_a_reference):
        results = operator.expected(problem, arrays)
    return tuple(map(device.from_host, results))


def _is_in_a_reference(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).endswith(".reference")
