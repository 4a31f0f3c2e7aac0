"""The calls that are counted. Each family lists its own in `tests/kernels/<family>/costs.py`."""

import importlib
import pkgutil
from typing import NamedTuple

import numpy as np

import tests.kernels


class Limits(NamedTuple):
    """As `make kernel-costs` prints them. Occupancy is a floor, and the others are ceilings."""

    operations: int
    waits: int
    instructions: int
    sectors: float
    occupancy: int


def all_bytes(inputs, outputs):
    return sum(tensor.nbytes for tensor in (*inputs, *outputs) if tensor is not None)


class Row:
    def __init__(self, title, operator, arguments, *, useful_bytes=all_bytes, **limits):
        """`arguments(dtype)` makes the call. The other keywords name dtypes: `float32=Limits()`."""
        self.title = title
        self.operator = operator
        self.arguments = arguments
        self.useful_bytes = useful_bytes
        self.limits = limits


def noise(shape, dtype):
    """Floats from -1 to 1, or any bytes. The same shape always gives the same values."""
    random = np.random.default_rng(shape)
    if np.dtype(dtype).itemsize == 1:
        return random.integers(0, 256, shape, np.uint8).view(dtype)
    return (2 * random.random(shape, np.float32) - 1).astype(dtype, copy=False)


def all_rows():
    return [
        row
        for family in pkgutil.iter_modules(tests.kernels.__path__)
        if family.ispkg
        for row in importlib.import_module(f"tests.kernels.{family.name}.costs").ROWS
    ]
