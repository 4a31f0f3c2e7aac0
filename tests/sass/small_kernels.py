"""Compiles and runs the tests' own kernels, through the interpreter's plain entry points."""

import collections
import functools
import re
from pathlib import Path

import numpy as np

from opwire_kernels.devices.cuda.kernel import Module, by_value
from tests import sass
from tests.support import machine_code
from tests.support.backends import sass_device

HERE = Path(__file__).parent
_SPACING = 1 << 32


@functools.cache
def functions(path):
    """Name -> function, for every kernel in a file."""
    sass_device()  # Skips where the tools are missing.
    names = re.findall(r"^__global__ void (?:__launch_bounds__\S+ )?(\w+)", path.read_text(), re.M)
    cubin = machine_code.cubin(Module(path, names), 90)
    code = cubin.code
    return {name: sass.load(code, symbol) for name, symbol in cubin.symbols.items()}


def run(function, *arguments, blocks=1, threads=64, shared=0):
    """Arrays are passed as pointers, and changed in place. Returns the counts."""
    allocations, values = {}, []
    for number, argument in enumerate(arguments, 1):
        if isinstance(argument, np.ndarray):
            allocations[number] = number * _SPACING, argument.reshape(-1).view(np.uint8)
            argument = number * _SPACING
        values.append(by_value(argument).tobytes())

    def memory(address):
        return allocations.get(address // _SPACING)

    counts = collections.Counter()
    sass.launch(function, (blocks, 1, 1), (threads, 1, 1), values, shared, memory, counts=counts)
    return counts
