"""Copies a tensor on the CPU, with several threads if it is large."""

from opwire_kernels.devices.cpu.device import SMALL_BYTES, CpuRun
from opwire_kernels.tensors import Array


def copy(cpu: CpuRun, target: Array, source: Array) -> None:
    """Both arrays have one shape and dtype."""
    if source.nbytes <= SMALL_BYTES:
        target[...] = source
        return
    flat_target, flat_source = target.reshape(-1), source.reshape(-1)

    def task(worker: int, start: int, stop: int) -> None:
        flat_target[start:stop] = flat_source[start:stop]

    cpu.parallel(task, source.size, source.size)
