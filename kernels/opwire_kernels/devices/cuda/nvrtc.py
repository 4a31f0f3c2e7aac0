"""Compiles `.cu` files to machine code. It needs no driver, so CI checks what servers load.

NVRTC is called directly. CuPy's binding takes the newest NVRTC that the process has loaded, which
after `import torch` may be one whose machine code the driver cannot load.
"""

import ctypes
import pickle
from dataclasses import dataclass

from opwire_kernels import caches
from opwire_kernels.devices.cuda import installation
from opwire_kernels.devices.cuda.kernel import Module
from opwire_kernels.sources import SOURCE_ROOT


class CompileError(RuntimeError):
    pass


@dataclass(frozen=True)
class Cubin:
    code: bytes
    symbols: dict[str, str]  # kernel name -> mangled name
    log: str  # Has each kernel's registers and spills.


def version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("Version", ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def compile_module(module: Module, compute_capability: int) -> Cubin:
    options = [
        "--std=c++17",
        f"--gpu-architecture=sm_{compute_capability}",
        "--ptxas-options=-v",
    ]
    texts = [path.read_text(encoding="utf-8") for path in module.sources()]
    identity = repr((version(), options, module.kernels, texts))
    if content := caches.load(identity):
        return Cubin(*pickle.loads(content))
    compiled = _compile(module, texts[0], options)
    caches.save(identity, pickle.dumps(compiled))
    return Cubin(*compiled)


def _compile(module: Module, source: str, options: list[str]) -> tuple[bytes, dict[str, str], str]:
    folders = SOURCE_ROOT, installation.header_folder()
    flags = [flag.encode() for flag in (*options, *(f"--include-path={f}" for f in folders))]
    program, file = ctypes.c_void_p(), module.path.name
    _call("CreateProgram", ctypes.byref(program), source.encode(), file.encode(), 0, None, None)
    try:
        for name in module.kernels:
            _call("AddNameExpression", program, name.encode())
        try:
            _call("CompileProgram", program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
        except CompileError as error:
            raise CompileError(f"{file}:\n{_log(program)}") from error
        symbols = {name: _symbol(program, name) for name in module.kernels}
        return _output(program, "CUBIN"), symbols, _log(program)
    finally:
        _call("DestroyProgram", ctypes.byref(program))


def _symbol(program: ctypes.c_void_p, kernel: str) -> str:
    symbol = ctypes.c_char_p()
    _call("GetLoweredName", program, kernel.encode(), ctypes.byref(symbol))
    return ctypes.string_at(symbol).decode()


def _log(program: ctypes.c_void_p) -> str:
    return _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")


def _output(program: ctypes.c_void_p, kind: str) -> bytes:
    size = ctypes.c_size_t()
    _call(f"Get{kind}Size", program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    _call(f"Get{kind}", program, buffer)
    return buffer.raw


def _call(function: str, *arguments: object) -> None:
    nvrtc = installation.library("nvrtc")
    if status := getattr(nvrtc, f"nvrtc{function}")(*arguments):
        nvrtc.nvrtcGetErrorString.restype = ctypes.c_char_p
        raise CompileError(f"nvrtc{function}: {nvrtc.nvrtcGetErrorString(status).decode()}")
