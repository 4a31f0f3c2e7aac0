"""The algorithm `host`: codecs and the CPU's resize, on the pool's threads, for either device."""

import functools
import math
from typing import Any

import numpy as np

from opwire_kernels.algorithms import Algorithm, Target
from opwire_kernels.devices.base import bytes_of
from opwire_kernels.devices.cpu.device import Task
from opwire_kernels.errors import OutOfMemoryError, RejectedError
from opwire_kernels.ops.images import codecs, placement, shrinking
from opwire_kernels.ops.images.files import File, Files
from opwire_kernels.ops.images.placement import Placement, Span
from opwire_kernels.ops.images.spec import Decode, Encode, Framing, Sizes
from opwire_kernels.ops.resize import cpu as cpu_resize
from opwire_kernels.pooled import Piece, PooledRun
from opwire_kernels.tensors import INT64, UINT8, Array, TensorSpec

# Bytes for each pixel that an encoder may hold, beside the image and the file.
_ENCODER_BYTES = {"jpeg": 1, "png": 4, "webp": 32}


class _OneThread:
    """Stands in for a CpuRun, on one thread: the pool's other threads have files of their own."""

    target = Target(workspace_budget=4 << 20)

    def parallel(self, task: Task, items: int, work: int) -> None:
        task(0, 0, items)


def _decode(run: PooledRun, problem: Decode, data: Any, lengths: Any, boxes: Any) -> tuple[Any]:
    y, files = run.device.allocate(problem.outputs[0]), Files(run, data, lengths, boxes)
    files.for_each(functools.partial(decode_into, run, problem.framing, y), range(problem.count))
    files.refuse_bad_ones()
    return (y,)


def decode_into(run: PooledRun, framing: Framing, y: Any, file: File) -> Piece:
    header, channels = file.header, framing.channels
    both = placement.spans(header.size, file.box, framing)
    image_bytes = math.prod(framing.size) * channels
    # The ways to decode it, the quickest first. None is the one that takes any file.
    ways: list[int | None] = [None]
    if codecs.is_plain_jpeg(header):
        ways = [*dict.fromkeys((shrinking.factor(both, framing), 1)), None]
    for shrink in ways:
        algorithms, target = cpu_resize.ALGORITHMS["resize"], _OneThread.target
        where = placement.place(both, framing, header.orientation, shrink or 1, algorithms, target)
        yield codecs.memory(header, channels, shrink) + where.memory + image_bytes
        if (image := _attempt(file, shrink, where, both, framing)) is not None:
            run.device.write(y, file.number * image_bytes, bytes_of(image))
            return


def _attempt(
    file: File, shrink: int | None, where: Placement, both: tuple[Span, Span], framing: Framing
) -> Array | None:
    """None if the next way has to be tried."""
    try:
        if shrink is None:
            stored = codecs.decode(file.content, file.header, framing.channels)
        else:
            stored = codecs.decode_plain_jpeg(file.content, file.header, framing.channels, shrink)
    except codecs.UnusualJpegError:
        return None
    pixels = placement.upright(stored, file.header.orientation)[where.source]
    if shrink and shrink > 1 and shrinking.did_harm(pixels, both, shrink):
        return None
    return _framed(pixels, where, both, framing)


def _framed(pixels: Array, where: Placement, both: tuple[Span, Span], framing: Framing) -> Array:
    if where.resize:
        source = _dense(pixels)[None]
        result, *scratch = (
            np.empty(spec.shape, spec.dtype) for spec in (where.resize.result, *where.workspace)
        )
        where.algorithm.run(_OneThread(), where.resize, source, result, *scratch)
        pixels = result[0]
    if pixels.shape[:2] == framing.size:
        return _dense(pixels)
    image = np.empty((*framing.size, framing.channels), np.uint8)
    image[:] = np.tile(np.array(framing.fill, np.uint8), (framing.size[1], 1))
    image[both[0].target, both[1].target] = pixels
    return image


def _dense(pixels: Array) -> Array:
    if pixels.strides[1] == pixels.shape[2]:
        return np.ascontiguousarray(pixels)
    dense = np.empty(pixels.shape, np.uint8)
    for channel in range(pixels.shape[2]):  # NumPy is slow to copy three bytes at a time.
        dense[:, :, channel] = pixels[:, :, channel]
    return dense


def _sizes(run: PooledRun, problem: Sizes, data: Any, lengths: Any) -> tuple[Any]:
    y, files = run.device.allocate(problem.outputs[0]), Files(run, data, lengths)

    def measure(file: File) -> Piece:
        size = np.array(file.header.size, y.dtype)
        run.device.write(y, file.number * size.nbytes, bytes_of(size))
        yield from ()

    files.for_each(measure, range(problem.count))
    files.refuse_bad_ones()
    return (y,)


def _encode(run: PooledRun, problem: Encode, x: Any) -> tuple[Any, Any]:
    device, (count, height, width, channels) = run.device, problem.x.shape
    image_bytes = height * width * channels
    memory = image_bytes + 2 * problem.file_bytes + _ENCODER_BYTES[problem.format] * height * width
    if count and memory > run.limits.memory_bytes:
        raise RejectedError(
            f"an image of x needs {memory >> 20} MiB to encode; --codec-memory-limit leaves a "
            f"file {run.limits.memory_bytes >> 20} MiB"
        )
    # Kept in device tensors, since the call has reserved device memory for them.
    files: list[Any] = [None] * count
    lengths = np.zeros(count, INT64)

    def encode(number: int) -> Piece:
        yield memory
        pixels = np.frombuffer(device.read(x, number * image_bytes, image_bytes), UINT8)
        try:
            file = codecs.encode(pixels.reshape(x.shape[1:]), problem.format, problem.quality)
        except MemoryError as error:
            raise OutOfMemoryError(f"the host ran out of memory for x[{number}]") from error
        files[number], lengths[number] = device.from_host(np.frombuffer(file, UINT8)), len(file)

    run.spread(encode, count)
    starts = np.cumsum(lengths) - lengths
    data = device.allocate(TensorSpec(int(lengths.sum()), UINT8))

    def gather(number: int) -> Piece:
        yield int(lengths[number])
        device.write(data, int(starts[number]), device.read(files[number], 0, int(lengths[number])))

    run.spread(gather, count)
    return data, device.from_host(lengths)


def _room_for_files(problem: Encode, target: Target) -> tuple[TensorSpec, ...]:
    return problem.outputs[:1]


ALGORITHMS: dict[str, tuple[Algorithm, ...]] = {
    "decode_images": (Algorithm("host", _decode, deterministic=True),),
    "image_sizes": (Algorithm("host", _sizes, deterministic=True),),
    "encode_images": (Algorithm("host", _encode, deterministic=True, workspace=_room_for_files),),
}
