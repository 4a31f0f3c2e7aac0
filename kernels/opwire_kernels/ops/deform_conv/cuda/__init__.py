"""Deformable convolution on the GPU: kernels sample columns, and cuBLAS multiplies them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.cuda.gpu import Gemm, GpuRun, GpuTensor, Matrices
from opwire_kernels.devices.cuda.products import MAX_CUBLAS_SIZE, multiply
from opwire_kernels.ops.deform_conv import columns
from opwire_kernels.ops.deform_conv.columns import Chunk
from opwire_kernels.ops.deform_conv.cuda import launches
from opwire_kernels.ops.deform_conv.cuda.chunks import Pass, Workspace, pitch_of, plan_chunks
from opwire_kernels.ops.deform_conv.cuda.launches import Gradients, Launcher, Sources, term_bits
from opwire_kernels.ops.deform_conv.spec import DeformConv, wants_tap_grads, wants_x_grad
from opwire_kernels.tensors import TensorSpec

_MAX_TERM_BITS = 28  # Leaves each term of an exact sum the precision of a float32.


class _Call:
    """The steps that the three operators share."""

    def __init__(
        self,
        kind: Pass,
        gpu: GpuRun,
        problem: DeformConv,
        inputs: tuple[GpuTensor, GpuTensor, GpuTensor | None],
        workspace: Sequence[GpuTensor],
    ) -> None:
        self._gpu, self._problem = gpu, problem
        self._x, self._offset, self._mask = inputs
        self._chunking = plan_chunks(kind, problem, gpu.target)
        self._first_sample = self._samples = 0
        self.launch = Launcher(gpu, problem)
        self.scratch = Workspace(*workspace)

    def batches(self, *, load_images: bool = True) -> Iterator[columns.Chunks]:
        """Moves on to the next few samples, and yields their chunks."""
        problem, window = self._problem, self._problem.window
        for first, count in columns.spans(problem.batch, self._chunking.samples):
            self._first_sample, self._samples = first, count
            if load_images:
                sizes = count * problem.deformable_groups, problem.depth, window.input_pixels
                self.launch.transpose(self.at_hand(self._x), self.scratch.images, *sizes)
            yield columns.Chunks(problem, count, self._chunking.length, pitch_of)

    def at_hand(self, tensor: GpuTensor) -> GpuTensor:
        return tensor.at(self._first_sample * (tensor.size // self._problem.batch))

    def load_weights(self, weight: GpuTensor) -> None:
        self.launch.transpose(weight, self.scratch.weights, *columns.weight_matrices(self._problem))

    def store_sums(self, x_grad: GpuTensor) -> None:
        problem = self._problem
        sizes = (
            self._samples * problem.deformable_groups,
            problem.window.input_pixels,
            problem.depth,
        )
        self.launch.transpose(self.scratch.sums, self.at_hand(x_grad), *sizes)

    def sample(self, chunk: Chunk) -> None:
        problem, scratch = self._problem, self.scratch
        self.launch.sample_columns(chunk, self._sources(), scratch.columns)
        if problem.groups > 1:
            rows = problem.window.taps * chunk.pitch
            self.launch.transpose(scratch.columns, scratch.grouped, 1, rows, problem.channels)

    def spread(self, chunk: Chunk, gradients: Gradients) -> None:
        self.launch.spread_columns(chunk, self._sources(), self.scratch.columns, gradients)

    def convolve(self, chunk: Chunk) -> None:
        """outputs = weights @ columns"""
        weights, sampled, outputs = self._matrices(chunk)
        m, k = self._problem.group_out_channels, self._problem.filter_size
        multiply(
            self._gpu, Gemm(weights, sampled, outputs, m, chunk.length, k, self._problem.groups)
        )

    def column_gradient(self, chunk: Chunk, grad: GpuTensor) -> None:
        """columns = weights^T @ grad"""
        problem, scratch = self._problem, self.scratch
        self.launch.pack(chunk, self.at_hand(grad), scratch.outputs)
        weights, sampled, outputs = self._matrices(chunk)
        m, n, k = problem.filter_size, chunk.length, problem.group_out_channels
        if problem.groups == 1:  # cuBLAS cannot store a transpose, so transpose the equation.
            multiply(self._gpu, Gemm(_transposed(outputs), weights, _transposed(sampled), n, m, k))
        else:
            multiply(
                self._gpu, Gemm(_transposed(weights), outputs, sampled, m, n, k, problem.groups)
            )
            width = problem.window.taps * chunk.pitch
            self.launch.transpose(scratch.grouped, scratch.columns, 1, problem.channels, width)

    def add_weight_gradient(self, chunk: Chunk, grad: GpuTensor) -> None:
        """weights += grad @ columns^T"""
        problem = self._problem
        self.launch.pack(chunk, self.at_hand(grad), self.scratch.outputs)
        weights, sampled, outputs = self._matrices(chunk)
        sizes = problem.group_out_channels, problem.filter_size, chunk.length, problem.groups
        multiply(self._gpu, Gemm(outputs, _transposed(sampled), weights, *sizes, accumulate=True))

    def _sources(self) -> Sources:
        mask = None if self._mask is None else self.at_hand(self._mask)
        return Sources(self.scratch.images, self.at_hand(self._offset), mask)

    def _matrices(self, chunk: Chunk) -> tuple[Matrices, Matrices, Matrices]:
        """For each group: [OC/G, filter], [filter, position] and [OC/G, position]."""
        problem, scratch = self._problem, self.scratch
        filters, size = problem.group_out_channels, problem.filter_size
        return (
            Matrices(scratch.weights, size, filters * size),
            Matrices(scratch.columns, size, transposed=True)
            if problem.groups == 1
            else Matrices(scratch.grouped, chunk.pitch, size * chunk.pitch),
            Matrices(scratch.outputs, chunk.pitch, filters * chunk.pitch),
        )


def _transposed(matrices: Matrices) -> Matrices:
    return replace(matrices, transposed=not matrices.transposed)


def _forward(
    kind: Pass,
    gpu: GpuRun,
    problem: DeformConv,
    x: GpuTensor,
    weight: GpuTensor,
    offset: GpuTensor,
    mask: GpuTensor | None,
    bias: GpuTensor | None,
    y: GpuTensor,
    *workspace: GpuTensor,
) -> None:
    call = _Call(kind, gpu, problem, (x, offset, mask), workspace)
    call.load_weights(weight)
    for chunks in call.batches():
        for chunk in chunks:
            call.sample(chunk)
            call.convolve(chunk)
            call.launch.unpack(chunk, call.scratch.outputs, bias, call.at_hand(y))


def _backward_data(
    kind: Pass,
    gpu: GpuRun,
    problem: DeformConv,
    x: GpuTensor,
    weight: GpuTensor,
    offset: GpuTensor,
    mask: GpuTensor | None,
    grad: GpuTensor,
    x_grad: GpuTensor,
    offset_grad: GpuTensor,
    mask_grad: GpuTensor,
    *workspace: GpuTensor,
) -> None:
    call = _Call(kind, gpu, problem, (x, offset, mask), workspace)
    call.load_weights(weight)
    scatters, gathers = wants_x_grad(gpu.target), wants_tap_grads(gpu.target)
    sums = call.scratch.sums if scatters else None
    peaks = call.scratch.peaks if scatters and kind is Pass.EXACT_DATA else None
    for chunks in call.batches(load_images=gathers):
        for tensor in filter(None, (sums, peaks)):
            gpu.zero(tensor)
        first = Gradients(peaks=peaks) if peaks else Gradients(sums=sums)
        if gathers:
            first = first._replace(offset=call.at_hand(offset_grad), mask=call.at_hand(mask_grad))
        for chunk in chunks:
            call.column_gradient(chunk, grad)
            call.spread(chunk, first)
        if peaks:  # A second pass: terms can be rounded only once the peaks are known.
            for chunk in chunks:
                if len(chunks) > 1:
                    call.column_gradient(chunk, grad)
                call.spread(chunk, Gradients(sums=sums, peaks=peaks))
        if scatters:
            call.store_sums(x_grad)


def _backward_filter(
    kind: Pass,
    gpu: GpuRun,
    problem: DeformConv,
    x: GpuTensor,
    offset: GpuTensor,
    mask: GpuTensor | None,
    grad: GpuTensor,
    weight_grad: GpuTensor,
    *workspace: GpuTensor,
) -> None:
    call = _Call(kind, gpu, problem, (x, offset, mask), workspace)
    gpu.zero(call.scratch.weights)
    for chunks in call.batches():
        for chunk in chunks:
            call.sample(chunk)
            call.add_weight_gradient(chunk, grad)
    count, rows, width = columns.weight_matrices(problem)
    call.launch.transpose(call.scratch.weights, weight_grad, count, width, rows)


def _objection(kind: Pass, problem: DeformConv, target: Target) -> str | None:
    if max(problem.filter_size, problem.out_channels) > MAX_CUBLAS_SIZE:
        return f"serves at most {MAX_CUBLAS_SIZE} filters, of as many weights each"
    if kind is Pass.EXACT_DATA and term_bits(problem) > _MAX_TERM_BITS:
        return f"needs OH * OW * KH * KW to be at most {1 << _MAX_TERM_BITS}"
    return None


def _workspace(kind: Pass, problem: DeformConv, target: Target) -> tuple[TensorSpec, ...]:
    return plan_chunks(kind, problem, target).workspace


def _algorithm(name: str, kind: Pass, run: Callable[..., None]) -> Algorithm:
    return Algorithm(
        name,
        functools.partial(run, kind),
        deterministic=kind is not Pass.DATA,
        objection=functools.partial(_objection, kind),
        workspace=functools.partial(_workspace, kind),
    )


MODULES = launches.MODULES
ALGORITHMS = {
    "deform_conv2d": (_algorithm("columns", Pass.FORWARD, _forward),),
    "deform_conv2d_backward_data": (
        _algorithm("atomic_scatter", Pass.DATA, _backward_data),
        _algorithm("exact_scatter", Pass.EXACT_DATA, _backward_data),
    ),
    "deform_conv2d_backward_filter": (_algorithm("columns", Pass.FILTER, _backward_filter),),
}
