"""Fills columns for taps that have no offsets, as in conv2d.

Sampling at offsets of zero would not do: it multiplies each neighbour by 0, which spreads NaN.
"""

from opwire_kernels.devices.cpu.jit import kernel
from opwire_kernels.devices.cpu.simd import copy_run
from opwire_kernels.ops.deform_conv.columns import Chunk
from opwire_kernels.ops.deform_conv.cpu.sampling import Geometry, Part
from opwire_kernels.tensors import Array


@kernel
def copy_columns(shape: Geometry, chunk: Chunk, part: Part, images: Array, columns: Array) -> None:
    """Like `sampling.sample_columns`, for one deformable group."""
    first_tap, last_tap, channels = part
    for position in range(chunk.length):
        line, x = divmod(chunk.first + position, shape.output_width)
        sample, y = divmod(line, shape.output_height)
        p, q = divmod(first_tap, shape.filter_width)
        for tap in range(first_tap, last_tap):
            row = y * shape.stride_y - shape.padding_y + p * shape.dilation_y
            column = x * shape.stride_x - shape.padding_x + q * shape.dilation_x
            source = shape.outside
            if 0 <= row < shape.height and 0 <= column < shape.width:
                source = ((sample * shape.height + row) * shape.width + column) * shape.depth
            target = chunk.origin + position * chunk.position_stride + tap * chunk.tap_stride
            copy_run(columns, target, images, source, channels)
            p, q = (p, q + 1) if q + 1 < shape.filter_width else (p + 1, 0)
