"""Finds the operator families: every sub-package of `ops` is one."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping
from types import ModuleType

from opwire_kernels import ops
from opwire_kernels.algorithms import Algorithm
from opwire_kernels.devices.cuda.kernel import Module
from opwire_kernels.operators import Operator


@functools.cache
def operators() -> Mapping[str, Operator]:
    return {operator.name: operator for family in _modules("") for operator in family.OPERATORS}


def algorithms(device_kind: str) -> Mapping[str, tuple[Algorithm, ...]]:
    """Each operator's algorithms for "cpu" or "cuda", the preferred one first."""
    return {
        name: ordered
        for module in _modules(f".{device_kind}")
        for name, ordered in module.ALGORITHMS.items()
    }


def cuda_modules() -> tuple[Module, ...]:
    return tuple(module for family in _modules(".cuda") for module in family.MODULES)


def _modules(suffix: str) -> list[ModuleType]:
    return [
        importlib.import_module(f"opwire_kernels.ops.{found.name}{suffix}")
        for found in pkgutil.iter_modules(ops.__path__)
        if found.ispkg
    ]
