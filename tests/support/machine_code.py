"""Reads what NVRTC made of the kernels."""

import functools
import importlib.metadata
import re
import shutil
import subprocess

import pytest

ARCHITECTURES = (75, 80, 90)


def cubin(module, architecture):
    pytest.importorskip("cupy", reason="NVRTC is reached through CuPy")
    from opwire_kernels.devices.nvrtc import compile_module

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


@functools.cache
def assembly(module, architecture):
    """Kernel name -> its SASS."""
    compiled = cubin(module, architecture)
    text = subprocess.check_output([_nvdisasm(), "--print-code", compiled.path], text=True)
    _, *parts = re.split(r"^\s*\.section\s+\.text\.([^,\s]+).*$", text, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    return {name: sections[symbol] for name, symbol in compiled.symbols.items()}


def _nvdisasm():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    except importlib.metadata.PackageNotFoundError:
        return shutil.which("nvdisasm") or pytest.skip("nvdisasm is not installed")
    return next(file.locate() for file in files if file.name == "nvdisasm")
