"""The parts of `make gpu-check` that open the GPU themselves.

describe   prints the device and its kernels as JSON
run        runs every kernel on small cases, for compute-sanitizer to watch
"""

import json
import sys

import opwire_server._cli  # noqa: F401 - shows a missing package before any step trips over it
from opwire_kernels.devices.gpu import GpuTensor
from opwire_kernels.devices.selection import open_device
from opwire_kernels.engine import Engine
from opwire_kernels.errors import DeviceUnavailableError
from opwire_kernels.families import cuda_modules
from opwire_kernels.selfcheck import withdraw_wrong_algorithms
from opwire_kernels.tensors import TensorSpec


def describe() -> dict[str, object]:
    try:
        device = open_device("cuda")
    except DeviceUnavailableError as error:
        return {"unavailable": str(error)}
    names = {name.partition("<")[0] for module in cuda_modules() for name in module.kernels}
    return {
        "description": device.description,
        "architecture": device.compute_capability,
        "kernels": sorted(names),
    }


def run() -> None:
    from opwire_kernels.devices.cupy_gpu import CupyGpu, cupy

    class UnpooledGpu(CupyGpu):
        """A pool would hide where one tensor ends and the next begins."""

        def _allocate(self, spec: TensorSpec, *, lasting: bool) -> GpuTensor:
            return GpuTensor(spec.shape, spec.dtype, cupy.cuda.Memory(spec.nbytes))

    engine = Engine(UnpooledGpu(0))
    withdraw_wrong_algorithms(engine)
    if engine.withdrawn:
        sys.exit(f"wrong results: {engine.withdrawn}")


if __name__ == "__main__":
    if sys.argv[1:] == ["run"]:
        run()
    else:
        print(json.dumps(describe()))
