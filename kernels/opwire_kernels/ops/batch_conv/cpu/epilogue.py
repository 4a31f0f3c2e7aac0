"""From sums to results: bias, residual, activation and requantisation, rounded step by step."""

import numpy as np

from opwire_kernels.devices.cpu.jit import helper, kernel
from opwire_kernels.ops.batch_conv.cpu.tiles import Geometry, Tile, plane_start, unsigned
from opwire_kernels.ops.batch_conv.spec import ACTIVATIONS
from opwire_kernels.tensors import Array

_RELU, _H_SWISH, _SIGMOID, _SILU = map(ACTIVATIONS.index, ("relu", "h_swish", "sigmoid", "silu"))
_f32 = np.float32


@helper
def _activate(values: Array, count: int, activation: int) -> None:
    if activation == _RELU:
        for i in range(count):
            # Without the addition this becomes a masked store, which is slow on AMD.
            values[i] = np.maximum(values[i], _f32(0)) + _f32(0)
    elif activation == _H_SWISH:
        for i in range(count):
            gate = min(max(values[i] + _f32(3), _f32(0)), _f32(6))
            values[i] = (values[i] * gate) * _f32(1 / 6)
    elif activation in (_SIGMOID, _SILU):
        for i in range(count):
            numerator = values[i] if activation == _SILU else _f32(1)
            values[i] = numerator / (_f32(1) + np.exp(-values[i]))


@helper
def _quantise(values: Array, count: int, scale: np.float32) -> None:
    for i in range(count):
        units = np.rint(values[i] / scale)
        values[i] = _f32(0) if np.isnan(units) else min(max(units, _f32(-128)), _f32(127))


@kernel
def finish(
    y: Array,
    sums: Array,
    bias: Array,
    z: Array,
    geometry: Geometry,
    tile: Tile,
    values: Array,
    bias_per_element: bool,
    activation: int,
    sum_scales: Array,
    z_scale: np.float32,
    out_scale: np.float32,
) -> None:
    """A missing bias or z is empty. `values` is scratch for one line."""
    pack, count = geometry.pack, tile.rows * tile.columns
    pixels = geometry.down.output * geometry.across.output
    first_pixel = tile.first_row * geometry.across.output + tile.first_column
    wrapping = sums.dtype.type
    for line in range(tile.convolutions * tile.channels):
        local, channel = divmod(line, tile.channels)
        channel += (tile.first_convolution + local) * geometry.out_channels + tile.first_channel
        start = plane_start(channel, pixels, pack) + first_pixel * pack
        line_sums = sums[line * tile.pitch :]
        if bias_per_element:
            for i in range(count):
                line_sums[i] += bias[unsigned(start + i * pack)]
        term = bias[channel % bias.size] if bias.size and not bias_per_element else wrapping(0)
        sum_scale = sum_scales[channel % sum_scales.size]
        for i in range(count):
            values[i] = _f32(wrapping(line_sums[i] + term)) * sum_scale
        if z.size:
            for i in range(count):
                values[i] += _f32(z[unsigned(start + i * pack)]) * z_scale
        _activate(values, count, activation)
        if y.itemsize == 1:
            _quantise(values, count, out_scale)
        for i in range(count):
            y[unsigned(start + i * pack)] = values[i]
