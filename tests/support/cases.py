"""Calls that are described once, then run on every device and through the server.

Each family lists its own in `tests/kernels/<family>/cases.py`, as `CASES`.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import tests.kernels


@dataclass(frozen=True)
class Case:
    operator: str
    label: str
    arguments: Callable[[], dict]  # Called when the test runs, so that collection stays quick.

    def __str__(self):
        return f"{self.operator}-{self.label}"


def cases_by_family():
    return {
        family.name: importlib.import_module(f"tests.kernels.{family.name}.cases").CASES
        for family in pkgutil.iter_modules(tests.kernels.__path__)
        if family.ispkg
    }


def all_cases():
    return [case for cases in cases_by_family().values() for case in cases]
