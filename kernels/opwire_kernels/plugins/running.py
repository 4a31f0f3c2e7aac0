"""Runs a plug-in's function on a device's arrays, and checks what it returns."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.arrays import Arrays
from opwire_kernels.devices.base import Device
from opwire_kernels.errors import PluginError
from opwire_kernels.plugins.definition import Plugin, PluginProblem
from opwire_kernels.plugins.failures import contained
from opwire_kernels.stopping import stoppable
from opwire_kernels.tensors import UINT8, TensorSpec

_LIBRARY_BYTES = 256 << 10  # NumPy's and CuPy's own small buffers, which nobody can declare.


def algorithm(plugin: Plugin) -> Algorithm:
    """A plug-in's only algorithm. The engine calls its `run` with other arguments than usual."""
    return Algorithm("plugin", run, plugin.deterministic, workspace=_workspace)


def _workspace(problem: PluginProblem, target: Target) -> tuple[TensorSpec, ...]:
    """The memory to reserve. The function does its own allocating.

    Its results are copied into the device's tensors after its temporaries are gone, so only the
    larger of the two counts. On a GPU its inputs are copies too.
    """
    copies = problem.input_bytes if target.compute_capability else 0
    return (TensorSpec((max(problem.temporary_bytes, problem.output_bytes) + copies,), UINT8),)


def memory_limit(problem: PluginProblem) -> int:
    """The most that the function may have allocated at any moment."""
    return problem.temporary_bytes + problem.output_bytes + _LIBRARY_BYTES


def run(
    device: Device[Any],
    problem: PluginProblem,
    inputs: Sequence[Any],
    raise_if_unwanted: Callable[[], None] | None,
) -> tuple[Any, ...]:
    source = problem.plugin.source
    try:
        with contained("it", source), device.arrays(memory_limit(problem)) as arrays:
            views = [None if tensor is None else arrays.borrow(tensor) for tensor in inputs]
            with stoppable(raise_if_unwanted, lambda frame: frame.f_code.co_filename == source):
                results = call(problem, arrays, views)
            return tuple(map(arrays.store, results))
    except PluginError:
        if raise_if_unwanted:
            raise_if_unwanted()  # If cancellation stopped the function, report that instead.
        raise


def call(problem: PluginProblem, arrays: Arrays, inputs: Sequence[Any]) -> list[Any]:
    """Calls the function, and checks its results against what `shapes` declared."""
    # Calls share a plan, and the function could change a list in it.
    parameters = copy.deepcopy(problem.parameters)
    with np.errstate(all="ignore"):  # Overflow and NaN are legal data.
        returned = problem.plugin.body(arrays.module, *inputs, **parameters)
    several = isinstance(returned, tuple) or (
        isinstance(returned, list) and len(problem.outputs) > 1
    )
    results = list(returned) if several else [returned]
    if len(results) != len(problem.outputs):
        raise PluginError(
            f"the number of its results is {len(results)}, but shapes declared "
            f"{len(problem.outputs)}"
        )
    for position, (result, declared) in enumerate(zip(results, problem.outputs, strict=True)):
        subject = f"result {position}" if len(results) > 1 else "its result"
        if not isinstance(result, arrays.module.ndarray | np.ndarray | np.generic):
            raise PluginError(f"{subject} is of type {type(result).__name__}; it must be an array")
        bounded = position in problem.bounded_outputs
        if not _fits(TensorSpec.of(result), declared, bounded=bounded):
            raise PluginError(
                f"{subject} is {result.dtype} of shape {result.shape}, but shapes declared "
                f"{declared.dtype} of shape {'up to ' * bounded}{declared.shape}"
            )
    return results


def _fits(found: TensorSpec, declared: TensorSpec, *, bounded: bool) -> bool:
    if bounded and found.rank and found.shape[0] <= declared.shape[0]:
        found = TensorSpec((declared.shape[0], *found.shape[1:]), found.dtype)
    return found == declared
