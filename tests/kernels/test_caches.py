"""The cache of compiled kernels, seen by fresh processes that run a copy of the package."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

import opwire_kernels
from opwire_kernels.devices.cpu import jit
from tests.support.servers import ROOT, child_environment

TOY_FAMILY = {
    "__init__.py": "",
    "helpers.py": """
from opwire_kernels.devices.cpu.jit import helper
from opwire_kernels.errors import SHARED
from opwire_kernels.other import (  # (a module, not a name)
    extra,
)
@helper
def total():
    return 1 + SHARED + extra.FOREIGN
""",
    "cpu.py": """
from opwire_kernels.devices.cpu.jit import kernel
from .helpers import total
@kernel
def scale(x):
    return x * total()
""",
    "toy.cu": '#include "toy/toy.cuh"\n__global__ void toy(int* x) { *x = VALUE; }\n',
    "toy.cuh": '#include "other/value.cuh"\n',
}
# Each prints a result, and whether it had to compile.
SCRIPTS = {
    "cpu": """
from opwire_kernels.toy.cpu import scale
print(scale(1), scale(0.5), bool(scale.stats.cache_misses))
""",
    "cuda": """
import zlib
from unittest import mock
from opwire_kernels.devices.cuda import kernel, nvrtc
with mock.patch.object(nvrtc, "_compile", wraps=nvrtc._compile) as compiler:
    cubin = nvrtc.compile_module(kernel.Module("toy/toy.cu", ("toy",)), 90)
print(cubin.code[1:4].decode(), zlib.crc32(cubin.code), *cubin.symbols, compiler.called)
""",
}
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
# Permissions would not bind root.
READ_ONLY = """
import errno, os, sys
def refuse(event, details):
    writes = event == "open" and details[2] & os.O_ACCMODE
    changes = writes or event in ("os.mkdir", "os.utime", "os.remove")
    if changes and str(details[0]).startswith(os.environ["OPWIRE_CACHE_DIR"]):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))
sys.addaudithook(refuse)
"""


class Run(NamedTuple):
    result: str
    compiled: bool
    log: str


class Install:
    def __init__(self, folder, cache, device="cpu"):
        self.package, self.cache, self.device = folder / "opwire_kernels", cache, device
        shutil.copytree(Path(opwire_kernels.__file__).parent, self.package)
        (self.package / "toy").mkdir()
        for name, text in TOY_FAMILY.items():
            (self.package / "toy" / name).write_text(text)
        self.append("errors.py", "SHARED = 0")
        (self.package / "other").mkdir()
        self.append("other/__init__.py", "")
        self.append("other/extra.py", "FOREIGN = 0")
        self.append("other/value.cuh", "#define VALUE 1")

    def append(self, file, line):
        with (self.package / file).open("a") as source:
            print(line, file=source)

    def run(self, first=""):
        done = subprocess.run(
            [sys.executable, "-B", "-c", f"{first}\n{SCRIPTS[self.device]}"],
            env=child_environment(PYTHONPATH=self.package.parent, OPWIRE_CACHE_DIR=self.cache),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        result, compiled = done.stdout.rsplit(maxsplit=1)
        return Run(result, compiled == "True", done.stderr)

    @property
    def entries(self):
        return {path for path in self.cache.rglob("*") if path.is_file()}


@pytest.fixture
def cpu(tmp_path):
    return Install(tmp_path, tmp_path / "cache")


@pytest.fixture(params=SCRIPTS)
def install(request, tmp_path):
    if request.param == "cuda":
        pytest.importorskip("cupy", reason="NVRTC is reached through CuPy")
    return Install(tmp_path, tmp_path / "cache", request.param)


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.slow
def test_damaged_entries_are_reported_once_and_replaced(install):
    right = install.run().result
    for spoil in (lambda content: b""), (lambda content: content[:-100]), flip_a_bit:
        for path in install.entries:
            path.write_bytes(spoil(path.read_bytes()))
        result, compiled, log = install.run()
        assert (result, compiled, log.count("compiling again")) == (right, True, 1)
    assert install.run() == (right, False, "")


@pytest.mark.slow
def test_it_runs_without_a_cache_that_it_cannot_write_and_says_so(install):
    runs = [install.run(FULL_DISK)]
    assert not install.entries
    shutil.rmtree(install.cache)
    runs.append(install.run(READ_ONLY))
    install.cache.write_text("a file in the folder's place")
    runs.append(install.run())
    install.cache.unlink()
    right = install.run().result
    for result, _, log in runs:
        assert (result, log.count("cannot write to the cache")) == (right, 1)


@pytest.mark.slow
def test_a_read_only_cache_is_warm_even_for_an_install_elsewhere(install, tmp_path):
    right = install.run().result
    other = Install(tmp_path / "other", install.cache, install.device)
    assert other.run(READ_ONLY) == (right, False, "")


@pytest.mark.slow
def test_a_change_to_any_source_that_a_kernel_uses_takes_effect(cpu):
    assert cpu.run().result == "1 0.5"
    cpu.append("errors.py", "SHARED = 1")
    assert cpu.run().result == "2 1.0"
    cpu.append("other/extra.py", "FOREIGN = 1")
    assert cpu.run().result == "3 1.5"
    cpu.append("toy/helpers.py", "SHARED = 2")
    assert cpu.run().result == "4 2.0"
    cpu.append("toy/unrelated.py", "UNRELATED = 1")
    assert not cpu.run().compiled


@pytest.mark.slow
@pytest.mark.parametrize("install", ["cuda"], indirect=True)
def test_a_change_to_any_header_that_a_module_includes_takes_effect(install):
    before = install.run().result
    install.append("toy/unrelated.cuh", "#define UNRELATED")
    assert install.run() == (before, False, "")
    install.append("other/value.cuh", "#undef VALUE\n#define VALUE 2")
    assert install.run().result != before


@pytest.mark.slow
def test_processes_fill_one_cache_at_once(cpu):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(cpu.run, [""] * 4))
    assert {(run.result, run.log) for run in runs} == {("1 0.5", "")}
    assert len(cpu.entries) == 2  # One for each signature, and no draft.
    assert cpu.run() == ("1 0.5", False, "")


@pytest.mark.slow
def test_another_processor_gets_its_own_code(cpu):
    cpu.run()
    assert cpu.run("import os; os.environ['NUMBA_CPU_NAME'] = 'generic'").compiled


def test_a_closure_is_refused_as_a_kernel():
    factor = 2
    with pytest.raises(TypeError, match="closure"):
        jit.kernel(lambda x: x * factor)


@pytest.mark.slow
def test_versions_that_share_a_cache_keep_each_others_entries(cpu, tmp_path):
    newer = Install(tmp_path / "newer", cpu.cache)
    newer.append("toy/helpers.py", "UPGRADED = True")
    other_numba = "import numba; numba.__version__ += '.1'"
    for expected in True, False:
        runs = cpu.run(), newer.run(), cpu.run(other_numba)
        assert [run.compiled for run in runs] == [expected] * 3


@pytest.mark.slow
def test_entries_go_after_a_month_without_use(cpu):
    def age_all():
        for path in cpu.entries:
            os.utime(path, (long_ago := time.time() - 31 * 24 * 3600, long_ago))

    cpu.run("import numba; numba.__version__ += '.1'")
    unused = cpu.entries
    cpu.run()
    used = cpu.entries - unused
    age_all()
    assert not cpu.run().compiled
    cpu.append("errors.py", "SHARED = 1")
    cpu.run()
    assert used < cpu.entries
    assert not unused & cpu.entries


def test_precompiling_fails_if_it_cannot_fill_the_cache(tmp_path):
    script = f"""{FULL_DISK}
from opwire_kernels import caches
from tools import precompile
precompile.withdraw_wrong_algorithms = lambda engine: caches.save("a kernel", bytes(1000))
precompile.compile_for_cpu()
"""
    variables = child_environment(OPWIRE_CACHE_DIR=tmp_path)
    done = subprocess.run(
        [sys.executable, "-Bc", script], cwd=ROOT, env=variables, stderr=subprocess.PIPE
    )
    assert done.returncode == 1
    assert b"File too large" in done.stderr.splitlines()[-1]
