"""Reads what NVRTC made of the kernels."""

import re

import pytest

from tests.sass.cubin import disassemble, find_nvdisasm

ARCHITECTURES = (75, 80, 90)


def cubin(module, architecture):
    pytest.importorskip("cupy", reason="NVRTC is reached through CuPy")
    from opwire_kernels.devices.cuda.nvrtc import compile_module

    return compile_module(module, architecture)


def resources(module, architecture):
    """Kernel name -> (registers, bytes of stack frame, bytes spilled)."""
    compiled = cubin(module, architecture)
    pattern = (
        r"Function properties for (\S+)\s+(?:ptxas\s+\.\s+)?(\d+) bytes stack frame, "
        r"(\d+) bytes spill stores, (\d+) bytes spill loads\s+ptxas info\s+: Used (\d+) registers"
    )
    found = {
        symbol: (int(registers), int(stack), int(stores) + int(loads))
        for symbol, stack, stores, loads, registers in re.findall(pattern, compiled.log)
    }
    return {name: found[symbol] for name, symbol in compiled.symbols.items()}


def assembly(module, architecture):
    """Kernel name -> its SASS."""
    compiled = cubin(module, architecture)
    if not find_nvdisasm():
        pytest.skip("nvdisasm is not installed")
    sections = disassemble(compiled.code)
    return {name: sections[symbol] for name, symbol in compiled.symbols.items()}
