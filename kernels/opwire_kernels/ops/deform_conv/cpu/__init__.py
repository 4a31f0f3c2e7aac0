"""Deformable convolution on the CPU: numba samples a tile of columns, and BLAS multiplies it."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cpu.device import CpuRun, Steps
from opwire_kernels.devices.cpu.products import Operand, multiply
from opwire_kernels.ops.deform_conv import columns
from opwire_kernels.ops.deform_conv.columns import Chunk, Chunks
from opwire_kernels.ops.deform_conv.cpu.call import Call
from opwire_kernels.ops.deform_conv.cpu.copies import STEP_ELEMENTS
from opwire_kernels.ops.deform_conv.cpu.tiling import Pass, plan_tiles
from opwire_kernels.ops.deform_conv.spec import DeformConv, wants_tap_grads, wants_x_grad
from opwire_kernels.tensors import Array, TensorSpec, ceil_div


def _add_rows(sums: Array, terms: Array) -> Steps:
    """Adds a term to each row."""
    for first, count in columns.spans(len(sums), ceil_div(STEP_ELEMENTS, sums.shape[1])):
        rows = slice(first, first + count)
        sums[rows] += terms[rows, None].astype(np.float32, copy=False)
        yield


def _forward(
    cpu: CpuRun,
    problem: DeformConv,
    x: Array,
    weight: Array,
    offset: Array | None,
    mask: Array | None,
    bias: Array | None,
    y: Array,
    *workspace: Array,
) -> None:
    call = Call(Pass.FORWARD, cpu, problem, (x, offset, mask), workspace)
    weights = Operand(call.load_weights(weight))

    def convolve(tiles: Chunks, worker: int, number: int) -> Steps:
        tile, slot = tiles[number], call.slots[worker]
        sums = call.outputs(tile, slot)
        yield from call.sample(tile, slot)
        yield from multiply(weights, Operand(call.matrices(tile, slot)), sums)
        if bias is not None:
            yield from _add_rows(sums.reshape(-1, tile.length), bias)
        yield from call.unpack(slot.outputs, tile, y)

    for tiles in call.batches():
        call.parallel(functools.partial(convolve, tiles), len(tiles), len(tiles))


def _backward_data(
    cpu: CpuRun,
    problem: DeformConv,
    x: Array,
    weight: Array,
    offset: Array,
    mask: Array | None,
    grad: Array,
    x_grad: Array,
    offset_grad: Array,
    mask_grad: Array,
    *workspace: Array,
) -> None:
    call = Call(Pass.DATA, cpu, problem, (x, offset, mask), workspace)
    weights = Operand(call.load_weights(weight).swapaxes(1, 2))
    scatters, gathers = wants_x_grad(cpu.target), wants_tap_grads(cpu.target)

    def differentiate(tiles: Chunks | list[Chunk], worker: int, number: int) -> Steps:
        tile, slot = tiles[number], call.slots[number if scatters else worker]
        yield from call.locate(tile, slot)
        yield from call.column_gradient(weights, grad, tile, slot)
        if gathers:
            yield from call.tap_gradients(tile, slot)
            yield from call.unpack(slot.offset_grads, tile, offset_grad)
            yield from call.unpack(slot.mask_grads, tile, mask_grad)

    for tiles in call.batches(load_images=gathers):
        if not scatters:
            call.parallel(functools.partial(differentiate, tiles), len(tiles), len(tiles))
            continue
        cpu.zero(call.shared.sums)
        for first, count in columns.spans(len(tiles), len(call.slots)):
            turn = [tiles[first + number] for number in range(count)]
            call.parallel(functools.partial(differentiate, turn), count, count)
            call.scatter(turn)
        result = x_grad[call.samples]
        planes = len(result) * problem.deformable_groups
        call.transpose(call.shared.sums, result, planes, problem.window.input_pixels, problem.depth)


def _backward_filter(
    cpu: CpuRun,
    problem: DeformConv,
    x: Array,
    offset: Array,
    mask: Array | None,
    grad: Array,
    weight_grad: Array,
    *workspace: Array,
) -> None:
    """Each slot sums a fixed share of the tiles, so timing cannot change the order of the sums."""
    call = Call(Pass.FILTER, cpu, problem, (x, offset, mask), workspace)
    slots = call.slots
    for slot in slots:
        cpu.zero(slot.weight_sums)

    def accumulate(tiles: Chunks, worker: int, number: int) -> Steps:
        slot = slots[number]
        for tile in map(tiles.__getitem__, range(number, len(tiles), len(slots))):
            yield from call.pack(grad, tile, slot.outputs)
            yield from call.sample(tile, slot)
            factors = call.outputs(tile, slot), call.matrices(tile, slot).swapaxes(1, 2)
            yield from multiply(
                Operand(factors[0]), Operand(factors[1]), call.by_group(slot.product)
            )
            for first in range(0, problem.weight_size, STEP_ELEMENTS):
                stretch = slice(first, first + STEP_ELEMENTS)
                slot.weight_sums[stretch] += slot.product[stretch]
                yield

    for tiles in call.batches():
        call.parallel(functools.partial(accumulate, tiles), min(len(tiles), len(slots)), len(tiles))

    sums = slots[0].weight_sums
    for slot in slots[1:]:
        call.elementwise(operator.iadd, sums, slot.weight_sums)
    count, rows, width = columns.weight_matrices(problem)
    call.transpose(sums, weight_grad, count, width, rows)


def _tiles(kind: Pass, run: Callable[..., None]) -> tuple[Algorithm, ...]:
    def workspace(problem: DeformConv, target: Target) -> tuple[TensorSpec, ...]:
        return plan_tiles(kind, problem, target).workspace

    return (Algorithm("tiles", run, deterministic=True, workspace=workspace),)


ALGORITHMS = {
    "deform_conv2d": _tiles(Pass.FORWARD, _forward),
    "deform_conv2d_backward_data": _tiles(Pass.DATA, _backward_data),
    "deform_conv2d_backward_filter": _tiles(Pass.FILTER, _backward_filter),
}
