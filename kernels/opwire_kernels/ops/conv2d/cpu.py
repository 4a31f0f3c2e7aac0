"""conv2d on the CPU, by the algorithms of the other two convolutions.

Batch convolution's kernels are quicker, but take only float32, and read the filters again for each
sample. That is too costly for small images, so they go to deformable convolution's BLAS.
"""

import dataclasses
import functools

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cpu.device import CpuRun
from opwire_kernels.ops.batch_conv import cpu as batch_conv
from opwire_kernels.ops.conv2d.spec import Conv2d
from opwire_kernels.ops.convert.cpu import convert
from opwire_kernels.ops.deform_conv import cpu as deform_conv
from opwire_kernels.ops.deform_conv.columns import even_step
from opwire_kernels.tensors import FLOAT32, Array, TensorSpec

# Used even if the budget is smaller, since each round costs time in Python.
_LEAST_COPIED_BYTES = 1 << 16
_MOST_TILED_PIXELS = 100

(_TILES,) = deform_conv.ALGORITHMS["deform_conv2d"]


def _tiles_objection(problem: Conv2d, target: Target) -> str | None:
    if problem.groups > 1 or problem.window.output_pixels > _MOST_TILED_PIXELS:
        return f"needs one group, and at most {_MOST_TILED_PIXELS} output pixels in a sample"
    return None


def _run_tiles(
    cpu: CpuRun, problem: Conv2d, x: Array, weight: Array, *others: Array | None
) -> None:
    offset = mask = None
    _TILES.run(cpu, problem, x, weight, offset, mask, *others)


def _samples(problem: Conv2d, target: Target) -> int:
    """How many samples to convolve at a time. Their float32 copies get half of the budget."""
    if problem.dtype == FLOAT32:
        return problem.batch
    elements = problem.image_size + problem.out_channels * problem.window.output_pixels
    room = max(target.workspace_budget // 2, _LEAST_COPIED_BYTES)
    return even_step(problem.batch, room // (FLOAT32.itemsize * elements))


def _objection(inner: Algorithm, problem: Conv2d, target: Target) -> str | None:
    return inner.objection(problem.as_batch_conv(problem.batch), target)


def _workspace(inner: Algorithm, problem: Conv2d, target: Target) -> tuple[TensorSpec, ...]:
    """Float32 copies of x, weight, bias and y for a 16-bit call, then `inner`'s own workspace."""
    samples = _samples(problem, target)
    batched = problem.as_batch_conv(samples)
    sizes = (
        samples * problem.image_size,
        problem.weight_size,
        problem.out_channels,
        batched.result.size,
    )
    copies = [TensorSpec(size, FLOAT32) for size in sizes if problem.dtype != FLOAT32]
    return (*copies, *inner.workspace(batched, target))


def _run(
    inner: Algorithm,
    cpu: CpuRun,
    problem: Conv2d,
    x: Array,
    weight: Array,
    bias: Array | None,
    y: Array,
    *workspace: Array,
) -> None:
    samples = _samples(problem, cpu.target)
    batched = problem.as_batch_conv(samples)
    if problem.dtype == FLOAT32:
        inner.run(cpu, batched, x, weight, bias, None, y, *workspace)
        return
    wide_x, wide_weight, wide_bias, wide_y, *scratch = workspace
    convert(cpu, weight.reshape(-1), wide_weight)
    if bias is None:
        cpu.zero(wide_bias)
    else:
        convert(cpu, bias, wide_bias)
    for stop in range(problem.batch, 0, -samples):
        # The workspace suits one batch size, so the last round may repeat a few samples.
        at_hand = slice(max(stop - samples, 0), max(stop, samples))
        convert(cpu, x[at_hand].reshape(-1), wide_x)
        inner.run(cpu, batched, wide_x, wide_weight, wide_bias, None, wide_y, *scratch)
        convert(cpu, wide_y, y[at_hand].reshape(-1))


def _from_batch_conv(inner: Algorithm) -> Algorithm:
    return dataclasses.replace(
        inner,
        run=functools.partial(_run, inner),
        objection=functools.partial(_objection, inner),
        workspace=functools.partial(_workspace, inner),
    )


_CORRELATE, _GEMM = map(_from_batch_conv, batch_conv.ALGORITHMS["batch_conv_bias"])

ALGORITHMS = {
    "conv2d": (
        _CORRELATE,
        dataclasses.replace(_TILES, run=_run_tiles, objection=_tiles_objection),
        _GEMM,
    )
}
