"""A `weight_scale` for each output channel, as quantised models have."""

import numpy as np
import pytest

import opwire
from opwire_kernels.devices.cuda.gpu import GpuRun
from opwire_kernels.tolerance import OFF_BY_ONE
from tests.kernels.batch_conv.cases import arguments
from tests.support.backends import reference

OPERATOR = "batch_conv_bias"


def layer(filters=12, **others):
    return arguments("NCHW", (2, 8, 6, 6), filters, (3, 3), per_channel=True, **others)


@pytest.mark.parametrize("groups", [1, 2])
def test_each_channel_is_what_its_own_scale_alone_would_give(backend, groups):
    call = layer(groups=groups, z=True)
    channels = [
        reference(OPERATOR, **call | {"weight_scale": scale})[:, channel]
        for channel, scale in enumerate(call["weight_scale"])
    ]
    backend.check(OPERATOR, expected=np.stack(channels, axis=1), **call)


def test_a_layer_quantised_by_torch_matches_its_float_layer(any_client):
    torch = pytest.importorskip("torch")
    random = torch.Generator().manual_seed(0)
    x = torch.randint(-128, 128, (1, 8, 9, 9), generator=random, dtype=torch.int8)
    weight = torch.randn(12, 8, 3, 3, generator=random) * torch.logspace(-2, -1, 12).view(
        -1, 1, 1, 1
    )
    scales, zeros = weight.abs().amax((1, 2, 3)) / 127, torch.zeros(12, dtype=torch.int32)
    rounded = torch.fake_quantize_per_channel_affine(weight, scales, zeros, 0, -128, 127)
    real = torch.nn.functional.silu(torch.conv2d(x * 0.03, rounded, padding=1))
    y = any_client.batch_conv_bias(
        x.numpy(),
        (rounded / scales.view(-1, 1, 1, 1)).round().to(torch.int8).numpy()[None],
        padding=1,
        activation="silu",
        x_scale=0.03,
        weight_scale=scales,
        out_scale=0.04,
    )
    expected = (real / 0.04).round().clamp(-128, 127).to(torch.int8).numpy()
    assert OFF_BY_ONE.mismatch(y, expected) is None
    assert (y == expected).mean() > 0.99


@pytest.mark.parametrize("form", [list, tuple, np.float32, np.float64])
def test_any_sequence_reaches_the_kernels(any_client, form):
    call = layer()
    y = any_client.batch_conv_bias(**call | {"weight_scale": form(call["weight_scale"])})
    np.testing.assert_array_equal(y, reference(OPERATOR, **call))


@pytest.mark.parametrize(
    ("scales", "message"),
    [
        ([], r"weight_scale has shape \(0,\).* a sequence of 12"),
        ([0.5] * 8, r"weight_scale has shape \(8,\).* a sequence of 12"),
        ([0.5] * 11 + [0], r"weight_scale\[11\] is 0\.0"),
        ([0.5] * 11 + [None], "weight_scale.* flat sequence"),
        (np.ones((12, 1, 1, 1)), "weight_scale.* flat sequence"),
    ],
)
def test_a_caller_hears_what_is_wrong(client, scales, message):
    with pytest.raises(opwire.InvalidArgument, match=message):
        client.batch_conv_bias(**layer() | {"weight_scale": scales})


def test_one_vast_scale_takes_the_full_division(backend):
    """The short one would overflow, and give NaN where the result must saturate."""
    call = layer(bias=None) | {"weight_scale": [1] * 11 + [2.0**100], "out_scale": 2.0**-30}
    backend.check(OPERATOR, **call)


def test_layers_that_differ_only_in_scales_keep_their_own(emulated, monkeypatch):
    first = layer()
    second = first | {"weight_scale": first["weight_scale"][::-1]}
    for call in (first, second):
        emulated.check(OPERATOR, **call)
    monkeypatch.setattr(GpuRun, "write", lambda *_: pytest.fail("copied again"))
    emulated.check(OPERATOR, **first)
