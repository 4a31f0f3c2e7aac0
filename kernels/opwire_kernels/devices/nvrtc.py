"""Compiles `.cu` files to machine code. It needs no driver, so CI checks what servers load."""

import hashlib
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from opwire_kernels.caches import cache_folder
from opwire_kernels.devices.kernel import SOURCE_ROOT, Module

# CuPy's import fails when it cannot make its own cache folder.
os.environ.setdefault("CUPY_CACHE_DIR", str(cache_folder() / "cupy"))

from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda import nvrtc


class CompileError(RuntimeError):
    pass


@dataclass(frozen=True)
class Cubin:
    path: Path
    symbols: dict[str, str]  # kernel name -> mangled name
    log: str  # Has each kernel's registers and spills.

    @property
    def code(self) -> bytes:
        return self.path.read_bytes()


def compile_module(module: Module, compute_capability: int) -> Cubin:
    options = [
        "--std=c++17",
        f"--gpu-architecture=sm_{compute_capability}",
        "--ptxas-options=-v",
    ]
    texts = [path.read_text(encoding="utf-8") for path in module.sources()]
    identity = repr((nvrtc.getVersion(), options, module.kernels, texts))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:32]
    path = cache_folder() / "cubin" / f"{module.path.stem}-{digest}.cubin"
    record = path.with_suffix(".json")
    if not (record.exists() and path.exists()):
        code, symbols, log = _compile(module, texts[0], options)
        _write_whole(path, code)
        _write_whole(record, json.dumps({"symbols": symbols, "log": log}).encode())
    return Cubin(path, **json.loads(record.read_bytes()))


def _compile(module: Module, source: str, options: list[str]) -> tuple[bytes, dict[str, str], str]:
    headers = find_nvidia_header_directory("cudart")
    if headers is None:
        raise CompileError("the CUDA headers are missing; install opwire[cuda12] or opwire[cuda13]")
    includes = [f"--include-path={folder}" for folder in (SOURCE_ROOT, headers)]
    program = nvrtc.createProgram(source, module.path.name, [], [])
    try:
        for name in module.kernels:
            nvrtc.addNameExpression(program, name)
        try:
            nvrtc.compileProgram(program, options + includes)
        except nvrtc.NVRTCError as error:
            raise CompileError(f"{module.path.name}:\n{nvrtc.getProgramLog(program)}") from error
        symbols = {name: nvrtc.getLoweredName(program, name) for name in module.kernels}
        # CuPy drops the last byte, a zero, as if this were a C string.
        return nvrtc.getCUBIN(program) + b"\0", symbols, nvrtc.getProgramLog(program)
    finally:
        nvrtc.destroyProgram(program)


def _write_whole(path: Path, data: bytes) -> None:
    """Other servers may share the folder, and must never see half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(data)
    Path(file.name).replace(path)
