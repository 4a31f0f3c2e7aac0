"""The parts of `make gpu-check` that open the GPU themselves.

describe FILE   writes versions, the GPU's architecture and the kernels' names there, as JSON
smoke [DEVICE]  starts a server, which checks every kernel, and makes one call
run             runs every kernel on small cases, for compute-sanitizer to watch
"""

import contextlib
import faulthandler
import importlib.metadata
import json
import signal
import sys
from pathlib import Path

try:
    import numpy as np

    import opwire
    import opwire_server._cli  # Shows a missing package before any step trips over it.
    from opwire_kernels.devices.cuda.gpu import GpuTensor
    from opwire_kernels.devices.selection import open_device
    from opwire_kernels.engine import Engine
    from opwire_kernels.errors import DeviceUnavailableError
    from opwire_kernels.families import cuda_modules
    from opwire_kernels.selfcheck import withdraw_wrong_algorithms
    from opwire_kernels.tensors import TensorSpec
except ModuleNotFoundError as error:
    sys.exit(f"{error}. Install opwire[cuda12] or opwire[cuda13]; offline, give --wheels FOLDER")

_PACKAGES = ("numpy", "numba", "grpcio", "protobuf", "torch", "torchvision")
_BORDER = [(0, 0), (0, 0), (3, 3), (5, 5)]


def describe(file: Path) -> None:
    findings: dict[str, object] = {"versions": _package_versions() | _cuda_versions()}
    file.write_text(json.dumps(findings))  # Opening the GPU may crash or hang.
    try:
        device = open_device("cuda")
    except DeviceUnavailableError as error:
        findings["unavailable"] = str(error)
        print(error)
    else:
        names = {name.partition("<")[0] for module in cuda_modules() for name in module.kernels}
        findings |= {"architecture": device.compute_capability, "kernels": sorted(names)}
        print(device.description)
        device.close()
    file.write_text(json.dumps(findings))


def _package_versions() -> dict[str, str]:
    found = dict.fromkeys(_PACKAGES, "missing")
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return {"packages": ", ".join(f"{name} {version}" for name, version in found.items())}


def _cuda_versions() -> dict[str, str]:
    """As the loaded libraries give them, up to the first that is missing."""
    versions = dict.fromkeys(["CuPy", "CUDA of the driver", "NVRTC", "cuBLAS"], "missing")
    with contextlib.suppress(ImportError, RuntimeError, DeviceUnavailableError):
        from opwire_kernels.devices.cuda import nvrtc

        # isort: split
        import cupy

        built_for = _dotted(cupy.cuda.driver.get_build_version())
        versions["CuPy"] = f"{cupy.__version__}, with the CUDA {built_for} runtime"
        if supported := cupy.cuda.runtime.driverGetVersion():
            versions["CUDA of the driver"] = _dotted(supported)
        versions["NVRTC"] = ".".join(map(str, nvrtc.version()))
        number = cupy.cuda.cublas.getVersion(0)
        versions["cuBLAS"] = f"{number // 10000}.{number // 100 % 100}.{number % 100}"
    return versions


def _dotted(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}"


def smoke(device: str = "cuda") -> None:
    print("Starting a server, which checks every kernel against the reference.")
    # Large enough to cross in several chunks.
    image = np.random.default_rng(0).integers(256, size=(2, 3, 480, 640)).astype(np.float32)
    with opwire_server.embedded(device=device) as address, opwire.Client(address) as client:
        wrong = [
            f"{name} with algorithm {algorithm!r} is wrong: {why}"
            for name, operator in client.info().operators.items()
            for algorithm, why in operator.withdrawn.items()
        ]
        if wrong:
            sys.exit("\n".join(wrong))
        print("Sending it a call.")
        padded = client.pad(image, _BORDER, mode="reflect")
    if not np.array_equal(padded, np.pad(image, _BORDER, mode="reflect")):
        sys.exit("pad through the server differs from NumPy's")
    print("every kernel matches the reference, and so does a call through a server")


def run() -> None:
    from opwire_kernels.devices.cuda.cupy_gpu import CupyGpu, cupy

    class UnpooledGpu(CupyGpu):
        """A pool would hide where one tensor ends and the next begins."""

        def _allocate(self, spec: TensorSpec) -> GpuTensor:
            return GpuTensor(spec.shape, spec.dtype, cupy.cuda.Memory(spec.nbytes))

    engine = Engine(UnpooledGpu(0))
    withdraw_wrong_algorithms(engine)
    if engine.withdrawn:
        sys.exit(f"wrong results: {engine.withdrawn}")


if __name__ == "__main__":
    faulthandler.register(signal.SIGINT, chain=True)  # After a hang, shows where each thread was.
    match sys.argv[1:]:
        case ["describe", file]:
            describe(Path(file))
        case ["smoke", *device]:
            smoke(*device)
        case ["run"]:
            run()
        case _:
            sys.exit(__doc__)
