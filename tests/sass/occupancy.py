"""How much of an sm_90 multiprocessor a kernel can fill, by the rules of cuda_occupancy.h."""

from opwire_kernels.tensors import ceil_div
from tests.sass.threads import WARP

_MAX_WARPS, _MAX_BLOCKS = 64, 32
_SCHEDULERS, _SCHEDULER_REGISTERS, _REGISTER_UNIT = 4, 16384, 256
_SHARED_BYTES, _SHARED_UNIT = 228 << 10, 128


def occupancy(registers, shared_bytes, threads):
    """The share of warp slots in use, given a thread's registers and a block's other needs.

    `shared_bytes` includes those that the system reserves.
    """
    warps = ceil_div(threads, WARP)
    warp_registers = ceil_div(registers * WARP, _REGISTER_UNIT) * _REGISTER_UNIT
    blocks = min(
        _MAX_BLOCKS,
        _MAX_WARPS // warps,
        _SCHEDULER_REGISTERS // warp_registers * _SCHEDULERS // warps,
        _SHARED_BYTES // (ceil_div(shared_bytes, _SHARED_UNIT) * _SHARED_UNIT),
    )
    return blocks * warps / _MAX_WARPS
