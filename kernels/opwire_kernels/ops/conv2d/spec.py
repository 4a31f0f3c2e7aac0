"""Rules and result shapes of conv2d, which is a special case of both other convolutions."""

import functools
from dataclasses import dataclass

from opwire_kernels import checks
from opwire_kernels.checks import PairLike
from opwire_kernels.ops.batch_conv import spec as batch_conv
from opwire_kernels.ops.deform_conv.spec import DeformConv, check_dtypes, check_weight
from opwire_kernels.tensors import FLOAT32, TensorSpec
from opwire_kernels.tolerance import FLOAT_SUM, Tolerance
from opwire_kernels.window import check_window


@dataclass(frozen=True)
class Conv2d(DeformConv):
    """A deformable convolution with no offsets and no mask."""

    @functools.lru_cache(maxsize=256)  # noqa: B019 - problems are small, and hold no data
    def as_batch_conv(self, samples: int) -> batch_conv.BatchConv:
        """The same convolution as a float32 batch convolution of `samples` samples."""
        window = self.window
        x = TensorSpec((samples, self.channels, *window.input), FLOAT32)
        weight = TensorSpec(
            (samples, self.out_channels, self.group_channels, *window.filter), FLOAT32
        )
        return batch_conv.check(
            x,
            weight,
            None,
            None,
            stride=window.stride,
            padding=window.padding,
            dilation=window.dilation,
        )

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (TensorSpec(self.output_shape(self.out_channels), self.dtype),)

    @property
    def work(self) -> int:
        return self.as_batch_conv(self.batch).work

    @property
    def tolerance(self) -> Tolerance:
        return FLOAT_SUM[self.dtype]

    @property
    def reference_extra_bytes(self) -> int:
        """For the columns, and for each sample's copy of the filter."""
        columns = self.as_batch_conv(self.batch).reference_extra_bytes
        return columns + 16 * self.batch * self.weight_size


def check(
    x: TensorSpec,
    weight: TensorSpec,
    bias: TensorSpec | None,
    *,
    stride: PairLike = 1,
    padding: PairLike = 0,
    dilation: PairLike = 1,
) -> Conv2d:
    check_dtypes(x, weight=weight, bias=bias)
    checks.require_axes("x", x, ("N", "IC", "IH", "IW"))
    checks.require_filled("x", x.shape)
    checks.require_axes("weight", weight, ("OC", "IC/G", "KH", "KW"))
    batch, channels, height, width = x.shape
    groups, out_channels = check_weight("weight", weight.shape, x)
    filter_size = weight.shape[2], weight.shape[3]
    window = check_window((height, width), filter_size, stride, padding, dilation)
    if bias is not None:
        checks.require_shape("bias", bias, (out_channels,), "one value per output channel")
    return Conv2d(
        x.dtype,
        batch,
        channels,
        out_channels,
        groups,
        deformable_groups=1,
        window=window,
        flip=False,
    )
