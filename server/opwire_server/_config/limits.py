"""Every limit on a call. docs/server.md states them."""

import os
from dataclasses import dataclass
from typing import Any

from opwire._wire import framing
from opwire._wire.sizes import format_size
from opwire_kernels.devices import host
from opwire_kernels.devices.base import Device
from opwire_server._config.settings import Settings
from opwire_server._errors import StartError

# The default share of the device's memory. The rest is for the runtime, for fragmentation and, on a
# CPU, for other programs.
_MEMORY_SHARE = {"cuda": 0.85, "cpu": 0.7}
_WORK = {"cuda": 10**13, "cpu": 10**12}
_HOST_MEMORY = 256 << 20
_CODEC_MEMORY = 4 << 30
_REGIONS = 1024


@dataclass(frozen=True)
class Limits:
    memory_bytes: int
    host_memory_bytes: int
    work: int
    pixels: int
    codec_memory_bytes: int
    shared_memory_bytes: int
    regions: int
    nodes: int = 1024
    inputs: int = 1024
    results: int = 1024
    program_bytes: int = framing.MAX_PROGRAM_BYTES
    unary_result_bytes: int = framing.MAX_INLINE_BYTES
    calls_per_tenant: int = 256
    running_calls_per_tenant: int = 32
    leases_per_tenant: int = 4096
    stored_tensors_per_tenant: int = 100_000


def derive_limits(settings: Settings, device: Device[Any]) -> Limits:
    if device.kind == "cuda" and (settings.memory_limit or 0) > device.memory:
        raise StartError(
            f"--memory-limit is {format_size(settings.memory_limit or 0)}, "
            f"but {device.name} has only {format_size(device.memory)} free"
        )
    return Limits(
        memory_bytes=settings.memory_limit or int(device.memory * _MEMORY_SHARE[device.kind]),
        host_memory_bytes=settings.host_memory_limit
        or min(_HOST_MEMORY, host.usable_memory() // 8),
        work=settings.work_limit or _WORK[device.kind],
        pixels=settings.pixel_limit,
        codec_memory_bytes=settings.codec_memory_limit
        or min(_CODEC_MEMORY, host.usable_memory() // 8),
        shared_memory_bytes=settings.shared_memory_limit or host.usable_memory() // 8,
        # Each region takes two file descriptors, and most descriptors must be left for gRPC.
        regions=min(_REGIONS, os.sysconf("SC_OPEN_MAX") // 8),
    )
