"""How a filter slides over an image. A tap is one of the filter's height x width places."""

from dataclasses import dataclass

from opwire_kernels.checks import Pair, PairLike, pair
from opwire_kernels.errors import RejectedError

# The largest stride, padding or dilation. With it, no position in a kernel overflows 64 bits.
MAX_STEP = 2**31 - 1


@dataclass(frozen=True)
class Window:
    """Every pair is (height, width)."""

    input: Pair
    filter: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    output: Pair

    @property
    def taps(self) -> int:
        return self.filter[0] * self.filter[1]

    @property
    def input_pixels(self) -> int:
        return self.input[0] * self.input[1]

    @property
    def output_pixels(self) -> int:
        return self.output[0] * self.output[1]


def check_window(
    image: Pair, filter_size: Pair, stride: PairLike, padding: PairLike, dilation: PairLike
) -> Window:
    stride = _step("stride", stride, minimum=1)
    padding = _step("padding", padding, minimum=0)
    dilation = _step("dilation", dilation, minimum=1)
    output = []
    for axis, axis_name in enumerate(("height", "width")):
        padded = image[axis] + 2 * padding[axis]
        span = (filter_size[axis] - 1) * dilation[axis] + 1
        if span > padded:
            raise RejectedError(
                f"weight spans {span} pixels in {axis_name} (filter {filter_size}, dilation "
                f"{dilation}); it must fit in the {padded} of x (image {image}, padding {padding})"
            )
        output.append((padded - span) // stride[axis] + 1)
    return Window(image, filter_size, stride, padding, dilation, (output[0], output[1]))


def _step(name: str, value: PairLike, *, minimum: int) -> Pair:
    checked = pair(name, value, minimum=minimum)
    if max(checked) > MAX_STEP:
        raise RejectedError(f"{name} is {checked}; both values must be {MAX_STEP} or less")
    return checked
