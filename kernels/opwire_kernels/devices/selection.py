"""Opens the device that a user names."""

import importlib.metadata
import logging
from typing import Any

from opwire_kernels.devices.base import Device
from opwire_kernels.devices.cpu.device import CpuDevice
from opwire_kernels.errors import DeviceUnavailableError

_log = logging.getLogger("opwire.device")


def open_device(name: str) -> Device[Any]:
    """`name` is "cpu", "cuda", "cuda:N" or "auto". Only "auto" falls back to the CPU."""
    if name == "cpu":
        return CpuDevice()
    if name != "auto":
        return _open_cuda(int(name.partition(":")[2] or 0))
    try:
        device = _open_cuda(0)
    except DeviceUnavailableError as reason:
        _log.warning("device auto: using the CPU, because %s", reason)
        return CpuDevice()
    _log.info("device auto: using %s, because a GPU is there", device.name)
    return device


def _open_cuda(index: int) -> Device[Any]:
    try:
        from opwire_kernels.devices.cuda import installation

        installation.check(index)
        from opwire_kernels.devices.cuda.cupy_gpu import CupyGpu
    except ImportError as error:
        raise DeviceUnavailableError(
            f"CuPy cannot be imported ({error}); {_how_to_get_cupy()}"
        ) from error
    except DeviceUnavailableError as error:
        raise DeviceUnavailableError(f"cuda:{index} cannot be opened: {error}") from error
    return CupyGpu(index)


def _how_to_get_cupy() -> str:
    """CuPy's builds install the same files, so a broken one must be removed first."""
    advice = "install opwire[cuda12] or opwire[cuda13]"
    builds = [
        name
        for name in ("cupy-cuda12x", "cupy-cuda13x")
        if any(importlib.metadata.distributions(name=name))
    ]
    return f"`pip uninstall {' '.join(builds)}`, then {advice}" if builds else advice
