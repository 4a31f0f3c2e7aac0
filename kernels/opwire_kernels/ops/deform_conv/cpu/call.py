"""The steps that the three operators share on the CPU."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opwire_kernels.devices.cpu.device import CpuRun, Steps
from opwire_kernels.devices.cpu.floats import numeric
from opwire_kernels.devices.cpu.products import Operand, multiply
from opwire_kernels.ops.deform_conv import columns
from opwire_kernels.ops.deform_conv.columns import Chunk, Chunks
from opwire_kernels.ops.deform_conv.cpu import copies, fixed_taps, sampling
from opwire_kernels.ops.deform_conv.cpu.tiling import Pass, Slot, plan_tiles, split_workspace
from opwire_kernels.ops.deform_conv.spec import DeformConv
from opwire_kernels.tensors import Array, ceil_div

_SCATTER_WORK = 8  # For one channel of one tap.
_SCATTERS_PER_THREAD = 2


class Call:
    """The steps on a tile are generators, so that a long one can pause for other calls."""

    def __init__(
        self,
        kind: Pass,
        cpu: CpuRun,
        problem: DeformConv,
        inputs: tuple[Array, Array | None, Array | None],
        workspace: Sequence[Array],
    ) -> None:
        self._cpu, self._problem = cpu, problem
        self._x, self._offset, self._mask = inputs
        self._tiling = plan_tiles(kind, problem, cpu.target)
        self.shared, self.slots = split_workspace(workspace)
        self.samples = slice(0)  # The samples that are loaded now.
        self._geometry = _geometry(problem, outside=self.shared.images.size - problem.depth)
        cpu.zero(self.shared.images[self._geometry.outside :])
        if self._mask is None:
            for slot in self.slots:
                self.elementwise(lambda masks: masks.fill(1), slot.masks)

    def elementwise(self, function: Callable[..., object], *arrays: Array) -> None:
        """Calls the function on the same stretch of each flat array, until they are covered."""

        def task(worker: int, start: int, stop: int) -> None:
            with np.errstate(all="ignore"):  # Overflow and NaN are legal data.
                function(*(array[start:stop] for array in arrays))

        self._cpu.parallel(task, arrays[0].size, arrays[0].size, workers=1)

    def transpose(self, source: Array, target: Array, count: int, rows: int, width: int) -> None:
        arguments = numeric(source), numeric(target), rows, width
        self._cpu.parallel(
            lambda worker, start, stop: copies.transpose(start, stop, *arguments),
            copies.transpose_blocks(count, rows, width),
            count * rows * width,
        )

    def load_weights(self, weight: Array) -> Array:
        self.transpose(weight, self.shared.weights, *columns.weight_matrices(self._problem))
        return self.by_group(self.shared.weights)

    def by_group(self, weights: Array) -> Array:
        return weights.reshape(self._problem.groups, -1, self._problem.filter_size)

    def batches(self, *, load_images: bool = True) -> Iterator[Chunks]:
        """Moves on to the next few samples, and yields their tiles."""
        problem, window = self._problem, self._problem.window
        for first, count in columns.spans(problem.batch, self._tiling.samples):
            self.samples = slice(first, first + count)
            if load_images:
                sizes = count * problem.deformable_groups, problem.depth, window.input_pixels
                self.transpose(self._x[self.samples], self.shared.images, *sizes)
            yield Chunks(problem, count, self._tiling.length)

    def parallel(self, task: Callable[[int, int], Steps], items: int, tiles: int) -> None:
        """Runs `task(worker, item)` for items that between them cover so many tiles."""
        work = tiles * self._tiling.length * self._problem.position_work
        workers = min(len(self.slots), self._cpu.target.threads)
        self._cpu.stepwise(task, items, work, workers=workers, blas=True)

    def pack(self, tensor: Array, tile: Chunk, packed: Array) -> Steps:
        sizes = tensor.shape[1], self._problem.window.output_pixels, tile.first, tile.length
        return copies.copy_positions(numeric(tensor[self.samples]), packed, *sizes, pack=True)

    def unpack(self, packed: Array, tile: Chunk, tensor: Array) -> Steps:
        sizes = tensor.shape[1], self._problem.window.output_pixels, tile.first, tile.length
        return copies.copy_positions(numeric(tensor[self.samples]), packed, *sizes, pack=False)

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

    def locate(self, tile: Chunk, slot: Slot[Array]) -> Steps:
        if self._offset is None:  # conv2d needs no table.
            return
        yield from self.pack(self._offset, tile, slot.fractions)
        yield from sampling.locate(self._geometry, tile, slot.corners, slot.fractions)
        if self._mask is not None:
            yield from self.pack(self._mask, tile, slot.masks)

    def sample(self, tile: Chunk, slot: Slot[Array]) -> Steps:
        """Fills the tile's `matrices`."""
        problem = self._problem
        yield from self.locate(tile, slot)
        for channel, part in self._parts(tile, range(problem.mask_channels)):
            arrays = self.shared.images[channel:], slot.columns[channel:]
            if self._offset is None:
                fixed_taps.copy_columns(self._geometry, tile, part, *arrays)
            else:
                sampling.sample_columns(self._geometry, tile, part, slot.table, *arrays)
            yield
        if problem.groups > 1:
            sizes = problem.window.taps * tile.length, problem.channels
            yield from copies.transpose_in_steps(slot.columns, slot.grouped, *sizes)

    def column_gradient(
        self, transposed_weights: Operand, grad: Array, tile: Chunk, slot: Slot[Array]
    ) -> Steps:
        problem = self._problem
        yield from self.pack(grad, tile, slot.outputs)
        outputs = Operand(self.outputs(tile, slot))
        yield from multiply(transposed_weights, outputs, self.matrices(tile, slot))
        if problem.groups > 1:
            sizes = problem.channels, problem.window.taps * tile.length
            yield from copies.transpose_in_steps(slot.grouped, slot.columns, *sizes)

    def tap_gradients(self, tile: Chunk, slot: Slot[Array]) -> Steps:
        grads = slot.offset_grads, slot.mask_grads
        for channel, part in self._parts(tile, range(self._problem.mask_channels)):
            arrays = slot.table, self.shared.images[channel:], slot.columns[channel:]
            sampling.tap_gradients(self._geometry, tile, part, *arrays, *grads, channel > 0)
            yield

    def scatter(self, tiles: Sequence[Chunk]) -> None:
        """Adds the column gradients in the first slots to the shared sums."""
        problem, threads, taps = self._problem, self._cpu.target.threads, self._problem.window.taps
        work = sum(tile.length for tile in tiles) * problem.column_size * _SCATTER_WORK
        bands = ceil_div(threads, problem.deformable_groups)
        shares = problem.deformable_groups * bands
        items = min(shares, threads * _SCATTERS_PER_THREAD if threads > 1 else 1)

        def task(worker: int, item: int) -> Steps:
            start, stop = item * shares // items, (item + 1) * shares // items
            rows = range(start // bands * taps, ceil_div(stop, bands) * taps)
            for tile, slot in zip(tiles, self.slots, strict=False):
                for channel, part in self._parts(tile, rows):
                    arrays = slot.table, self.shared.sums[channel:], slot.columns[channel:]
                    sampling.scatter(self._geometry, tile, part, *arrays, start, stop, bands)
                    yield

        self._cpu.stepwise(task, items, work)

    def _parts(self, tile: Chunk, rows: range) -> Iterator[tuple[int, sampling.Part]]:
        return sampling.parts(rows, self._problem.depth, tile.length)


def _geometry(problem: DeformConv, outside: int) -> sampling.Geometry:
    window = problem.window
    return sampling.Geometry(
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
