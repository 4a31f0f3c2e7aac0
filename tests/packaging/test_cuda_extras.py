"""Each CUDA extra beside the other's wheels, which torch brings."""

import json
import shutil

import pytest

from tests.packaging.environments import PINS, Environment, oldest_versions
from tests.support.servers import ROOT

pytestmark = [pytest.mark.install, pytest.mark.timeout(1200)]

# As torch asks for them, less the libraries that opwire does not use.
CUDA_13_OF_TORCH = "cuda-toolkit[cublas,cudart,nvrtc]==13.0.3"

REPORT_VERSIONS = """
import ctypes, json, sys
for path in sys.argv[1:]:
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)

from opwire_kernels.devices.cuda import cupy_gpu, installation, nvrtc
from cupy_backends.cuda.libs import cublas

header = (installation.header_folder() / "cuda_runtime_api.h").read_text()
print(json.dumps({
    "NVRTC": nvrtc.version()[0],
    "headers": int(header.partition("#define CUDART_VERSION")[2].split()[0]) // 1000,
    "cuBLAS": cublas.getVersion(0) // 10000,
}))
"""


@pytest.fixture
def environment(wheel, tmp_path):
    yield Environment(tmp_path / "venv", f"{wheel}[cuda12]", CUDA_13_OF_TORCH)
    shutil.rmtree(tmp_path / "venv")


def check_versions(environment, wanted, other):
    """Also with the other version's libraries loaded first, as `import torch` leaves them."""
    theirs = [
        next(environment.folder.glob(f"lib/*/site-packages/nvidia/*/lib/lib{name}.so.{other}"))
        for name in ("nvrtc", "cublas")
    ]
    for loaded in [], theirs:
        done = environment.run(environment.python, "-c", REPORT_VERSIONS, *loaded)
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout) == {"NVRTC": wanted, "headers": wanted, "cuBLAS": wanted}


def check_compiles(environment):
    # sm_90 has the most code of its own.
    precompile = [ROOT / "tools/precompile.py", "cuda", "--architectures", "90"]
    done = environment.run("env", "OPWIRE_CACHE_DIR=cache", environment.python, *precompile)
    assert done.returncode == 0, done.stderr
    assert any(environment.folder.glob("cache/compiled/*"))


def test_cuda_comes_in_the_version_that_cupy_was_built_for(environment, wheel):
    check_versions(environment, 12, other=13)
    check_compiles(environment)

    environment.install(f"{wheel}[cuda13]")  # Of two builds of CuPy, the later one counts.
    assert environment.versions().keys() >= {"cupy-cuda12x", "cupy-cuda13x"}
    check_versions(environment, 13, other=12)


def test_the_kernels_compile_with_the_oldest_cuda_that_is_allowed(wheel, tmp_path):
    oldest = [pin for pin in oldest_versions("cuda12") if pin.startswith(("cupy", "nvidia"))]
    others = [pin for pin in PINS if not pin.startswith(("cupy", "nvidia"))]
    environment = Environment(tmp_path / "venv", f"{wheel}[cuda12]", pins=oldest + others)
    check_versions(environment, 12, other=12)
    check_compiles(environment)
    shutil.rmtree(environment.folder)
