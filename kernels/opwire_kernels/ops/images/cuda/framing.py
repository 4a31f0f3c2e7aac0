"""Moves a file's stored pixels on a GPU to their place in the batch: turn, crop, resize, border."""

import functools
from dataclasses import dataclass

from opwire_kernels.algorithms import Target
from opwire_kernels.checks import Pair
from opwire_kernels.devices.cuda.gpu import BLOCK, GpuRun, GpuTensor
from opwire_kernels.devices.cuda.kernel import Launch, Module, divisor, struct
from opwire_kernels.ops.images import placement
from opwire_kernels.ops.images.placement import Placement, Span, Steps
from opwire_kernels.ops.images.spec import Framing
from opwire_kernels.ops.resize import cuda as cuda_resize
from opwire_kernels.tensors import UINT8, TensorSpec, ceil_div

MODULE = Module("ops/images/cuda/framing.cu", ["copy_pixels"])
CHANNELS = 3  # framing.cu has the same number.

_RESIZING = Target(workspace_budget=4 << 20)
# The work for each pixel. Reading a turned image loads a whole memory sector for each.
_PIXEL_WORK = 256


@dataclass(frozen=True)
class Recipe:
    """The launches for one image. `tensors` begins with its stored pixels; the rest are scratch."""

    tensors: tuple[TensorSpec, ...]
    where: Placement
    crop: Launch | None  # None if there is nothing to resize.
    border: Launch

    def queue(self, gpu: GpuRun, tensors: list[GpuTensor], image: GpuTensor) -> None:
        pixels, *scratch = tensors
        if self.crop:
            self.crop.queue(gpu, pixels, scratch[0])
            self.where.algorithm.run(gpu, self.where.resize, *scratch)
            pixels = scratch[1]
        self.border.queue(gpu, pixels, image)


@functools.lru_cache(maxsize=256)
def recipe(
    stored_size: Pair, orientation: int, both: tuple[Span, Span], framing: Framing
) -> Recipe:
    algorithms = cuda_resize.ALGORITHMS["resize"]
    where = placement.place(both, framing, orientation, 1, algorithms, _RESIZING)
    steps = placement.upright_steps(stored_size, orientation, where.source)
    tensors, crop = [TensorSpec((*stored_size, CHANNELS), UINT8)], None
    if resize := where.resize:
        tensors += [resize.source, resize.result, *where.workspace]
        height, width = resize.input_size
        crop = _copy(steps, (slice(0, height), slice(0, width)), (height, width), framing)
        steps = Steps(0, resize.output_size[1], 1)
    border = _copy(steps, (both[0].target, both[1].target), framing.size, framing)
    return Recipe(tuple(tensors), where, crop, border)


def _copy(source: Steps, part: tuple[slice, slice], size: Pair, framing: Framing) -> Launch:
    (rows, columns), pixels = part, size[0] * size[1]
    frame = struct(
        width=divisor(size[1]),
        pixels=pixels,
        top=rows.start,
        left=columns.start,
        rows=rows.stop - rows.start,
        columns=columns.stop - columns.start,
        **source._asdict(),
        fill=framing.fill,
    )
    blocks = ceil_div(pixels, BLOCK)
    return Launch(MODULE.kernel("copy_pixels"), blocks, BLOCK, BLOCK * _PIXEL_WORK, (frame,))
