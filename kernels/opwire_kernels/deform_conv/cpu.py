"""Deformable convolution on the CPU: numba samples a tile of columns, and BLAS multiplies it."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.deform_conv import columns, cpu_copies, cpu_sampling
from opwire_kernels.deform_conv.columns import Chunk
from opwire_kernels.deform_conv.cpu_tiling import Pass, Slot, plan_tiles, split_workspace
from opwire_kernels.deform_conv.spec import DeformConv, wants_tap_grads, wants_x_grad
from opwire_kernels.devices.cpu import CpuRun
from opwire_kernels.devices.floats import numeric
from opwire_kernels.tensors import Array, TensorSpec, ceil_div

_TURN_WORK = 1 << 28  # What one slot adds to its filter gradient before threads meet.
_SCATTER_WORK = 8  # For one channel of one tap.


class _Call:
    """The steps that the three operators share."""

    def __init__(
        self,
        kind: Pass,
        cpu: CpuRun,
        problem: DeformConv,
        inputs: tuple[Array, Array, Array | None],
        workspace: Sequence[Array],
    ) -> None:
        self._cpu, self._problem = cpu, problem
        self._x, self._offset, self._mask = inputs
        self._tiling = plan_tiles(kind, problem, cpu.target)
        self.shared, self.slots = split_workspace(workspace)
        self.samples = slice(0)  # Those at hand.
        self.geometry = _geometry(problem, outside=self.shared.images.size - problem.depth)
        self.shared.images[self.geometry.outside :] = 0

    def transpose(self, source: Array, target: Array, count: int, rows: int, width: int) -> None:
        arguments = numeric(source), numeric(target), rows, width
        self._cpu.parallel(
            lambda worker, start, stop: cpu_copies.transpose(start, stop, *arguments),
            cpu_copies.transpose_blocks(count, rows, width),
            count * rows * width,
        )

    def load_weights(self, weight: Array) -> Array:
        self.transpose(weight, self.shared.weights, *columns.weight_matrices(self._problem))
        return self.by_group(self.shared.weights)

    def by_group(self, weights: Array) -> Array:
        return weights.reshape(self._problem.groups, -1, self._problem.filter_size)

    def batches(self, *, load_images: bool = True) -> Iterator[list[Chunk]]:
        """Moves on to the next few samples, and yields their tiles."""
        problem, window = self._problem, self._problem.window
        for first, count in columns.spans(problem.batch, self._tiling.samples):
            self.samples = slice(first, first + count)
            if load_images:
                sizes = count * problem.deformable_groups, problem.depth, window.input_pixels
                self.transpose(self._x[self.samples], self.shared.images, *sizes)
            spans = columns.spans(count * window.output_pixels, self._tiling.length)
            yield [columns.chunk(problem, start, length, length) for start, length in spans]

    def parallel(self, step: Callable[[int, int], None], items: int, tiles: int) -> None:
        """Calls `step(worker, item)` for items that between them cover so many tiles."""

        def task(worker: int, start: int, stop: int) -> None:
            with np.errstate(all="ignore"):  # Overflow and NaN are legal data.
                for item in range(start, stop):
                    step(worker, item)

        work = tiles * self._tiling.length * self._problem.position_work
        workers = min(len(self.slots), self._cpu.target.threads)
        self._cpu.parallel(task, items, work, workers=workers, blas=True)

    def pack(self, tensor: Array, tile: Chunk, packed: Array) -> None:
        sizes = tensor.shape[1], self._problem.window.output_pixels, tile.first, tile.length
        cpu_copies.copy_positions(numeric(tensor[self.samples]), packed, *sizes, True)

    def unpack(self, packed: Array, tile: Chunk, tensor: Array) -> None:
        sizes = tensor.shape[1], self._problem.window.output_pixels, tile.first, tile.length
        cpu_copies.copy_positions(packed, numeric(tensor[self.samples]), *sizes, False)

    def outputs(self, tile: Chunk, slot: Slot[Array]) -> Array:
        """[G, OC/G, position]"""
        size = self._problem.out_channels * tile.length
        return slot.outputs[:size].reshape(self._problem.groups, -1, tile.length)

    def matrices(self, tile: Chunk, slot: Slot[Array]) -> Array:
        """The columns as [G, weights of a filter, position]."""
        groups, size = self._problem.groups, self._problem.column_size * tile.length
        if groups == 1:
            return slot.columns[:size].reshape(1, tile.length, -1).swapaxes(1, 2)
        return slot.grouped[:size].reshape(groups, -1, tile.length)

    def locate(self, tile: Chunk, slot: Slot[Array]) -> None:
        self.pack(self._offset, tile, slot.fractions)
        cpu_sampling.locate(self.geometry, tile, slot.corners, slot.fractions)
        if self._mask is None:
            slot.masks.fill(1)
        else:
            self.pack(self._mask, tile, slot.masks)

    def sample(self, tile: Chunk, slot: Slot[Array]) -> Array:
        problem = self._problem
        self.locate(tile, slot)
        cpu_sampling.sample_columns(
            self.geometry, tile, slot.table, self.shared.images, slot.columns
        )
        if problem.groups > 1:
            rows = problem.window.taps * tile.length
            _transpose_here(slot.columns, slot.grouped, rows, problem.channels)
        return self.matrices(tile, slot)

    def column_gradient(self, weights: Array, grad: Array, tile: Chunk, slot: Slot[Array]) -> None:
        problem = self._problem
        self.pack(grad, tile, slot.outputs)
        # NumPy takes a slow path for a matrix product whose inner length is 1.
        multiply = np.multiply if problem.group_out_channels == 1 else np.matmul
        multiply(weights.swapaxes(1, 2), self.outputs(tile, slot), out=self.matrices(tile, slot))
        if problem.groups > 1:
            width = problem.window.taps * tile.length
            _transpose_here(slot.grouped, slot.columns, problem.channels, width)

    def scatter(self, tiles: Sequence[Chunk]) -> None:
        """Adds the column gradients in the first slots to the shared sums."""
        problem = self._problem
        bands = ceil_div(self._cpu.target.threads, problem.deformable_groups)

        def task(worker: int, start: int, stop: int) -> None:
            for tile, slot in zip(tiles, self.slots, strict=False):
                arrays = slot.table, self.shared.sums, slot.columns
                cpu_sampling.scatter(self.geometry, tile, *arrays, start, stop, bands)

        work = sum(tile.length for tile in tiles) * problem.column_size * _SCATTER_WORK
        self._cpu.parallel(task, problem.deformable_groups * bands, work)


def _geometry(problem: DeformConv, outside: int) -> cpu_sampling.Geometry:
    window = problem.window
    return cpu_sampling.Geometry(
        *window.input,
        window.filter[1],
        window.taps,
        *window.stride,
        *window.padding,
        *window.dilation,
        *window.output,
        problem.deformable_groups,
        problem.depth,
        outside,
    )


def _transpose_here(source: Array, target: Array, rows: int, width: int) -> None:
    cpu_copies.transpose(
        0, cpu_copies.transpose_blocks(1, rows, width), source, target, rows, width
    )


def _forward(
    cpu: CpuRun,
    problem: DeformConv,
    x: Array,
    weight: Array,
    offset: Array,
    mask: Array | None,
    bias: Array | None,
    y: Array,
    *workspace: Array,
) -> None:
    call = _Call(Pass.FORWARD, cpu, problem, (x, offset, mask), workspace)
    weights = call.load_weights(weight)

    def convolve(tiles: list[Chunk], worker: int, number: int) -> None:
        tile, slot = tiles[number], call.slots[worker]
        sums = np.matmul(weights, call.sample(tile, slot), out=call.outputs(tile, slot))
        if bias is not None:
            sums += bias.astype(np.float32, copy=False).reshape(problem.groups, -1, 1)
        call.unpack(slot.outputs, tile, y)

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
    call = _Call(Pass.DATA, cpu, problem, (x, offset, mask), workspace)
    weights = call.load_weights(weight)
    scatters, gathers = wants_x_grad(cpu.target), wants_tap_grads(cpu.target)

    def differentiate(tiles: list[Chunk], worker: int, number: int) -> None:
        tile, slot = tiles[number], call.slots[number if scatters else worker]
        call.locate(tile, slot)
        call.column_gradient(weights, grad, tile, slot)
        if gathers:
            arrays = call.shared.images, slot.columns, slot.offset_grads, slot.mask_grads
            cpu_sampling.tap_gradients(call.geometry, tile, slot.table, *arrays)
            call.unpack(slot.offset_grads, tile, offset_grad)
            call.unpack(slot.mask_grads, tile, mask_grad)

    for tiles in call.batches(load_images=gathers):
        if not scatters:
            call.parallel(functools.partial(differentiate, tiles), len(tiles), len(tiles))
            continue
        cpu.zero(call.shared.sums)
        for first, count in columns.spans(len(tiles), len(call.slots)):
            turn = tiles[first : first + count]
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
    """Each slot sums a fixed share of the tiles, so the order does not depend on the threads."""
    call = _Call(Pass.FILTER, cpu, problem, (x, offset, mask), workspace)
    slots = call.slots
    for slot in slots:
        cpu.zero(slot.weight_sums)

    def accumulate(tiles: list[Chunk], worker: int, number: int) -> None:
        slot = slots[number]
        for tile in tiles[number :: len(slots)]:
            call.pack(grad, tile, slot.outputs)
            sampled = call.sample(tile, slot).swapaxes(1, 2)
            np.matmul(call.outputs(tile, slot), sampled, out=call.by_group(slot.product))
            np.add(slot.weight_sums, slot.product, out=slot.weight_sums)

    for tiles in call.batches():
        per_slot = ceil_div(_TURN_WORK, tiles[0].length * problem.position_work)
        for first, count in columns.spans(len(tiles), per_slot * len(slots)):
            turn = tiles[first : first + count]
            call.parallel(functools.partial(accumulate, turn), min(count, len(slots)), count)

    sums = call.shared.weights
    cpu.zero(sums)
    with np.errstate(all="ignore"):
        for slot in slots:
            sums += slot.weight_sums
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
