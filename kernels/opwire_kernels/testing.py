"""Tests for operators of your own. They need no server."""

import contextlib
import tracemalloc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwire_kernels.algorithms import Options
from opwire_kernels.devices.base import Device
from opwire_kernels.devices.selection import open_device
from opwire_kernels.engine import Engine
from opwire_kernels.errors import DeviceUnavailableError, OutOfMemoryError, PluginError
from opwire_kernels.plugins import running
from opwire_kernels.plugins.definition import Plugin, PluginProblem
from opwire_kernels.tensors import ALL_DTYPES, FLOATS, Array, TensorSpec
from opwire_kernels.tolerance import EXACT, Tolerance

__all__ = ["check"]


def check(operator: Plugin, /, *tensors: ArrayLike | None, **parameters: Any) -> Any:
    """Runs one example as a server would: on the CPU, and on a GPU if there is one.

    Returns the CPU's result, or a tuple of several, for you to compare with what you expect.

    Raises:
        AssertionError: The function raised, wrote to an input, returned something that `shapes`
            did not declare, held more temporaries than `workspace` declared, or gave different
            results on the two devices.
        RejectedError: The operator refuses this example, as it would refuse a client's call.
    """
    if not isinstance(operator, Plugin):
        raise TypeError(f"{operator!r} is not marked with @opwire_kernels.operator")
    arrays = _as_inputs(operator, tensors)
    with _on("cpu", operator), contextlib.closing(open_device("cpu")) as cpu:
        problem = operator.problem(_specs(arrays), parameters)
        assert isinstance(problem, PluginProblem)
        results = _run(cpu, operator, arrays, parameters)
        _check_temporaries(cpu, problem, arrays)
    try:
        gpu = open_device("cuda")
    except DeviceUnavailableError:
        pass
    else:
        with _on(gpu.name, operator), contextlib.closing(gpu):
            _compare(_run(gpu, operator, arrays, parameters), results, problem.tolerance)
    return results[0] if len(results) == 1 else results


def _as_inputs(operator: Plugin, tensors: Sequence[ArrayLike | None]) -> list[Array | None]:
    if len(tensors) > len(operator.inputs):
        raise TypeError(
            f"{operator.name} got {len(tensors)} tensors; it takes {', '.join(operator.inputs)}"
        )
    arrays: list[Array | None] = [None] * len(operator.inputs)
    for position, tensor in enumerate(tensors):
        if tensor is not None:
            array = np.asarray(tensor)
            arrays[position] = array = array.astype(array.dtype.newbyteorder("="), copy=False)
            if array.dtype not in ALL_DTYPES:
                raise TypeError(
                    f"{operator.inputs[position]} is {array.dtype}, which cannot travel"
                )
    return arrays


@contextlib.contextmanager
def _on(device: str, operator: Plugin) -> Iterator[None]:
    try:
        yield
    except (PluginError, OutOfMemoryError) as error:
        raise AssertionError(f"{operator.name} on {device}: {error}") from error.__cause__


def _run(
    device: Device[Any],
    operator: Plugin,
    arrays: Sequence[Array | None],
    parameters: Mapping[str, Any],
) -> tuple[Array, ...]:
    engine = Engine(device, plugins=[operator])
    plan = engine.plan(operator.name, _specs(arrays), parameters, Options())
    inputs = [None if array is None else device.from_host(array) for array in arrays]
    return tuple(map(device.to_host, engine.run(plan, inputs)))


def _check_temporaries(
    cpu: Device[Any], problem: PluginProblem, arrays: Sequence[Array | None]
) -> None:
    """Measures a second run, since the first may have imported modules or loaded a model.

    A GPU needs no such check: it refuses the allocation that would go over.
    """
    limit = running.memory_limit(problem)
    with cpu.arrays(limit) as host, contextlib.ExitStack() as stack:
        inputs = [None if array is None else host.borrow(cpu.from_host(array)) for array in arrays]
        if not tracemalloc.is_tracing():
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()
        running.call(problem, host, inputs)
        peak = tracemalloc.get_traced_memory()[1] - before
    if peak > limit:
        raise PluginError(
            f"its temporaries took {peak - problem.output_bytes} bytes, but its workspace is "
            f"{problem.temporary_bytes}; declare more with workspace="
        )


def _compare(results: Sequence[Array], on_cpu: Sequence[Array], for_floats: Tolerance) -> None:
    for position, (result, expected) in enumerate(zip(results, on_cpu, strict=True)):
        tolerance = for_floats if expected.dtype in FLOATS else EXACT
        if mismatch := tolerance.mismatch(result, expected):
            raise PluginError(f"result {position} differs from the CPU's: {mismatch}")


def _specs(arrays: Sequence[Array | None]) -> list[TensorSpec | None]:
    return [None if array is None else TensorSpec.of(array) for array in arrays]
