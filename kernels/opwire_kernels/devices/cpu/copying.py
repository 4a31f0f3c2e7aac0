"""Plain copies on the CPU, by memcpy."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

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


def _type_copy_run(
    typing_context: Any, target: Any, target_start: Any, source: Any, source_start: Any, count: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, start = (
            builder.gep(context.make_array(source)(context, builder, array).data, [index])
            for array, index in (arguments[:2], arguments[2:4])
        )
        cgutils.raw_memcpy(builder, to, start, arguments[4], source.dtype.bitwidth // 8)

    return types.void(source, types.intp, source, types.intp, types.intp), generate


# For kernels: (target, target_start, source, source_start, count), on flat arrays of one type.
# On short runs a compiled loop spends most of its time in its scalar remainder.
copy_run = intrinsic(_type_copy_run)
