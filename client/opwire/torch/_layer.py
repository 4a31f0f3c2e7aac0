"""The deformable convolution as a module."""

import contextlib
import math
import weakref
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from opwire._client import Client
from opwire._errors import InvalidArgument
from opwire._operators import Pair
from opwire._wire.parameters import brief, integer
from opwire.torch._arguments import check_client, frozen
from opwire.torch._deform_conv import deform_conv2d


class DeformConv2d(nn.Module):
    """`torchvision.ops.DeformConv2d` on a server, with the same parameters and state dict.

    A copy shares the client. A pickle leaves it out, and loads with a new `opwire.Client()`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        client: Client,
    ) -> None:
        super().__init__()
        self.client = client
        self.groups = _count("groups", groups)
        self.in_channels = _channels("in_channels", in_channels, self.groups)
        self.out_channels = _channels("out_channels", out_channels, self.groups)
        self.kernel_size = _pair("kernel_size", kernel_size)
        self.stride = _pair("stride", stride)
        self.padding = _pair("padding", padding, least=0)
        self.dilation = _pair("dilation", dilation)
        shape = self.out_channels, self.in_channels // self.groups, *self.kernel_size
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(torch.empty(shape[0])) if bias else None)
        self.reset_parameters()

    @property
    def client(self) -> Client:
        """Assign another to move the layer to another server, or to change its options."""
        return self._holder.client

    @client.setter
    def client(self, client: Client) -> None:
        check_client("DeformConv2d", client)
        self._holder = _holders.setdefault(id(client), _ClientHolder(client))

    def reset_parameters(self) -> None:
        """Uniform within 1 / sqrt(fan-in). A seed gives the same values as in torchvision."""
        bound = 1 / math.sqrt(self.weight[0].numel())
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:  # noqa: A002
        window = self.stride, self.padding, self.dilation
        return deform_conv2d(
            input, offset, self.weight, self.bias, *window, mask, client=self.client
        )

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"groups={self.groups}, bias={self.bias is not None}, client={self.client}"
        )


class _ClientHolder:
    """Shares a client with a model's copies, and keeps its address and token out of pickles."""

    def __init__(self, client: Client | None = None) -> None:
        self.client = client or Client()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        return type(self), ()


# One holder for each client, by its id, so that layers that shared one still do when unpickled.
_holders: weakref.WeakValueDictionary[int, _ClientHolder] = weakref.WeakValueDictionary()


def _count(name: str, value: Any, least: int = 1) -> int:
    with contextlib.suppress(TypeError, OverflowError):
        if integer(value) >= least:
            return integer(value)
    raise InvalidArgument(
        f"DeformConv2d: {name} is {brief(value)}; it must be an integer, {least} or more"
    )


def _channels(name: str, value: int, groups: int) -> int:
    channels = _count(name, value)
    if channels % groups:
        raise InvalidArgument(
            f"DeformConv2d: {name} is {channels}; it must be a multiple of groups, {groups}"
        )
    return channels


def _pair(name: str, value: Pair, least: int = 1) -> tuple[int, int]:
    match frozen(value):
        case (height, width):
            return _count(f"{name}[0]", height, least), _count(f"{name}[1]", width, least)
        case tuple():
            raise InvalidArgument(
                f"DeformConv2d: {name} is {brief(value)}; it must be an integer, or two as "
                "(height, width)"
            )
        case both:
            return _count(name, both, least), _count(name, both, least)
