"""Image files the plain way: decode it all, turn it, cut the box, resize, then crop or pad."""

from collections.abc import Iterator

import numpy as np

from opwire_kernels.errors import RejectedError
from opwire_kernels.ops.images import codecs, files, placement
from opwire_kernels.ops.images.headers import BadFileError, read_header
from opwire_kernels.ops.images.spec import REFERENCE_PIXELS, Decode, Encode, Sizes
from opwire_kernels.ops.resize.reference import resize
from opwire_kernels.pooled import FileLimits
from opwire_kernels.tensors import Array


def decode_images(problem: Decode, data: Array, lengths: Array, boxes: Array | None) -> Array:
    framing, faults = problem.framing, {}
    y = np.full(problem.outputs[0].shape, framing.fill, np.uint8)
    boxes = np.tile(files.WHOLE, (problem.count, 1)) if boxes is None else boxes
    for number, (file, box) in enumerate(
        zip(_split(data, lengths), files.checked_boxes(boxes).tolist(), strict=True)
    ):
        try:
            header = read_header(file, FileLimits.pixels)
            rows, columns = both = placement.spans(header.size, tuple(box), framing)
            _require_small(header.pixels, rows.resized * columns.resized)
            stored = codecs.decode(file[: header.length], header, framing.channels)
        except BadFileError as fault:
            faults[number] = str(fault)
            continue
        image = placement.upright(stored, header.orientation)
        image = image[rows.start : rows.stop, columns.start : columns.stop]
        image = resize(placement.whole_resize(both, framing), image[None])[0]
        image = image[rows.skipped :, columns.skipped :][: rows.kept, : columns.kept]
        y[number, rows.target, columns.target] = image
    files.refuse_bad_files(faults)
    return y


def image_sizes(problem: Sizes, data: Array, lengths: Array) -> Array:
    y, faults = np.zeros(problem.outputs[0].shape, np.int32), {}
    for number, file in enumerate(_split(data, lengths)):
        try:
            y[number] = read_header(file, FileLimits.pixels).size
        except BadFileError as fault:
            faults[number] = str(fault)
    files.refuse_bad_files(faults)
    return y


def encode_images(problem: Encode, x: Array) -> tuple[Array, Array]:
    return join([codecs.encode(image.copy(), problem.format, problem.quality) for image in x])


def join(contents: list[bytes]) -> tuple[Array, Array]:
    """Files as `data` and `lengths`."""
    data = np.frombuffer(b"".join(contents), np.uint8)
    return data, np.array([len(content) for content in contents], np.int64)


def _split(data: Array, lengths: Array) -> Iterator[bytes]:
    for end, length in zip(files.file_ends(lengths, data.size), lengths, strict=True):
        yield data[end - length : end].tobytes()


def _require_small(*pixels: int) -> None:
    if max(pixels) > REFERENCE_PIXELS:
        raise RejectedError(f"algorithm 'naive' serves only images of {REFERENCE_PIXELS} pixels")
