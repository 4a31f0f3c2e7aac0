"""Fills the kernel cache (OPWIRE_CACHE_DIR), so that a server need not compile when it starts."""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor

from opwire_kernels import caches
from opwire_kernels.devices.cpu.device import CpuDevice
from opwire_kernels.engine import Engine
from opwire_kernels.families import cuda_modules
from opwire_kernels.selfcheck import withdraw_wrong_algorithms


def compile_for_cpu() -> None:
    withdraw_wrong_algorithms(Engine(CpuDevice()))  # Its probes reach every kernel.
    _require_saved()


def compile_for_gpus(architectures: list[int]) -> None:
    jobs = list(itertools.product(range(len(cuda_modules())), architectures))
    with ProcessPoolExecutor() as pool:
        list(pool.map(_compile_module, jobs))
    print(f"{sum(len(module.kernels) for module in cuda_modules())} kernels are compiled")


def _compile_module(job: tuple[int, int]) -> None:
    from opwire_kernels.devices.cuda.nvrtc import compile_module  # A CPU image has no CuPy.

    position, architecture = job
    compile_module(cuda_modules()[position], architecture)
    _require_saved()


def _require_saved() -> None:
    """A server runs on without its cache, but here the cache is the whole point."""
    if caches.write_errors:
        raise OSError(caches.write_errors[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--architectures", default="", help='for cuda, such as "80 90"')
    flags = parser.parse_args()
    if flags.device == "cpu":
        compile_for_cpu()
    else:
        compile_for_gpus([int(word) for word in flags.architectures.split()])


if __name__ == "__main__":
    main()
