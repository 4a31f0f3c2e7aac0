"""Runs every algorithm against the reference before a server turns ready.

The probes (small sample calls) use every kernel, so this compiles them in advance. The exception
is CuPy, which compiles for each dtype and rank as it meets them, away from the launcher.
"""

from collections.abc import Mapping
from typing import Any

from opwire_kernels import naive
from opwire_kernels.algorithms import Options
from opwire_kernels.engine import Engine, Plan
from opwire_kernels.errors import DeviceFaultError, DeviceUnavailableError
from opwire_kernels.operators import Operator
from opwire_kernels.plugins import stepwise
from opwire_kernels.tensors import Array


def withdraw_wrong_algorithms(engine: Engine[Any]) -> None:
    """Raises DeviceUnavailableError if that leaves an operator with none."""
    for operator in engine.operators.values():
        tried: set[str] = set()
        for arguments in operator.probes():
            _check_probe(engine, operator, arguments, tried)


def _check_probe(
    engine: Engine[Any], operator: Operator, arguments: Mapping[str, Any], tried: set[str]
) -> None:
    """`tried` names the algorithms that have had their own trial."""
    reference = engine.plan_arrays(operator.name, arguments, Options(algorithm=naive.NAME))
    expected = operator.expected(reference.problem, operator.split(arguments)[0])
    for name in reference.usable_algorithms:
        if name == naive.NAME or (name == stepwise.ALGORITHM.name and engine.device.kind == "cuda"):
            continue
        plan = engine.plan_arrays(operator.name, arguments, Options(algorithm=name))
        if failure := _failure(engine, plan, arguments, expected, with_trial=name not in tried):
            engine.withdrawn[operator.name, name] = failure
        tried.add(name)
    failures = {
        name: why for (owner, name), why in engine.withdrawn.items() if owner == operator.name
    }
    if len(failures) == len(engine.algorithms[operator.name]):
        raise DeviceUnavailableError(f"every algorithm of {operator.name} is wrong: {failures}")


def _failure(
    engine: Engine[Any],
    plan: Plan,
    arguments: Mapping[str, Any],
    expected: tuple[Array, ...],
    *,
    with_trial: bool,
) -> str | None:
    try:
        if with_trial and plan.algorithm and (failure := plan.algorithm.trial(engine.device)):
            return failure
        results = engine.run_arrays(plan, arguments)
    except DeviceFaultError as fault:
        raise DeviceUnavailableError(
            f"{plan.operator.name} with algorithm {plan.algorithm_name!r} broke the device: {fault}"
        ) from fault
    except Exception as error:  # Whatever went wrong, the other algorithms may still serve.
        return f"{type(error).__name__}: {error}"
    for name, result, wanted in zip(plan.operator.outputs, results, expected, strict=True):
        if mismatch := plan.problem.tolerance.mismatch(result, wanted):
            return f"{name}: {mismatch}"
    return None
