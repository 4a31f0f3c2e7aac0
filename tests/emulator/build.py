"""Compiles the worker and the `.cu` modules with g++, and keeps the results by content."""

import fcntl
import hashlib
import subprocess
from pathlib import Path

from opwire_kernels.caches import cache_folder
from opwire_kernels.sources import SOURCE_ROOT

_HERE = Path(__file__).parent
_HEADERS = sorted((_HERE / "include").glob("*.h"))
_COMMON_FLAGS = ["-std=c++17", "-g1", "-fcf-protection=none"]
_INCLUDES = [f"-I{_HERE / 'include'}", f"-I{SOURCE_ROOT}"]
_SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow"
_MODULE_FLAGS = [
    "-O1",
    "-shared",
    "-fPIC",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    _SANITIZERS,
    # ASan sees null and stray pointers anyway, and these checks double the time to compile.
    "-fno-sanitize=null,pointer-overflow,object-size,vptr",
    "-fno-sanitize-recover=all",
    # ASan does not know the fibers' stacks. UBSan still checks indices into local arrays.
    "--param=asan-stack=0",
    "-fno-sanitize-address-use-after-scope",
]


def worker_executable():
    sources = [_HERE / "worker.cpp", _HERE / "scheduler.cpp"]
    # The sanitizers' libraries come first and intercept libc; only modules are instrumented.
    flags = ["-O2", "-rdynamic", "-Wl,--no-as-needed", "-lasan", "-lubsan", "-ldl"]
    return _build("worker", [*sources, _HERE / "scheduler.h"], flags, operands=sources)


def module_library(module):
    entries = ", ".join(f"emulator::Export<{name}>::entry" for name in module.kernels)
    text = f"""
        #include "cuda_language.h"
        #include "{module.path.name}"
        #include "exports.h"
        static const emulator::KernelEntry emulator_kernels[] = {{{entries}}};
        extern "C" const emulator::ModuleEntry emulator_module{{
            emulator_kernels, __bss_start, _end}};
    """
    operands = ["-iquote", module.path.parent, "-xc++", "-"]
    return _build(module.path.stem, module.sources(), _MODULE_FLAGS, operands, text)


def _build(name, sources, flags, operands, text=""):
    contents = [path.read_bytes() for path in (*sources, *_HEADERS)]
    digest = hashlib.sha256(repr((contents, _COMMON_FLAGS, flags, text)).encode()).hexdigest()
    target = cache_folder() / "emulator" / f"{name}-{digest[:32]}"
    target.parent.mkdir(exist_ok=True)
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test processes want the same files.
        if not target.exists():
            partial = target.with_suffix(".partial")
            command = ["g++", *_COMMON_FLAGS, *_INCLUDES, *flags, *operands, "-o", partial]
            done = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
            if done.returncode:
                raise RuntimeError(f"g++ failed on {name}:\n{done.stderr}")
            partial.replace(target)
    return target
