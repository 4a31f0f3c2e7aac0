"""Runs sm_90 machine code (SASS) on the CPU, and counts what it costs.

The interpreter stands where a CUDA driver would, and knows nothing of opwire's `Gpu` class:

    function = load(cubin_bytes, mangled_symbol)  # Disassembles once, and keeps that on disk.
    function.parameter_sizes                      # The bytes of each parameter.
    launch(function, grid, block, arguments, shared_bytes, memory)

`arguments` is a list of bytes. `memory(address)` returns the start and the uint8 array of the
allocation that holds an address, or None. A launch has finished when it returns, and raises
`SassError` for whatever the code does wrong.

`device.py` puts that behind the `Gpu` interface, and `costs.py` prints the counts.

NVIDIA does not publish what the instructions mean. The evidence for this reading of them is that
kernels give the results which their source promises.
"""

from tests.sass.cubin import load
from tests.sass.errors import SassError
from tests.sass.machine import launch

__all__ = ["SassError", "launch", "load"]
