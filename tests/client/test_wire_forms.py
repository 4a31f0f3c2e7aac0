"""Masks, 16-bit images, other names for modes, and scales by channel, on their way to a server."""

import numpy as np
import pytest

from opwire._wire import messages, parameters

VALUES = np.random.default_rng(0).integers(0, 2**16, (2, 4, 3, 5), np.uint16)


def carried(message, **given):
    """The parameters as a server reads them."""
    parameters.fill(given, message)
    return parameters.read(type(message).FromString(message.SerializeToString()))


@pytest.mark.parametrize(
    "x", [VALUES, VALUES.astype(">u2"), VALUES > 2**15], ids=["<u2", ">u2", "?"]
)
def test_masks_and_16_bit_images_are_moved(any_client, x):
    def same(result, expected):
        np.testing.assert_array_equal(result, expected.astype(x.dtype.name), strict=True)

    widths = [(0, 0), (0, 0), (1, 2), (2, 1)]
    same(any_client.pad(x, widths, value=True), np.pad(x, widths, constant_values=1))
    same(any_client.pad(x, widths, mode="edge"), np.pad(x, widths, mode="edge"))
    same(any_client.relayout(x, "NCHW", "NHWC"), x.transpose(0, 2, 3, 1))
    index = np.int32(VALUES[:, 0] % 4)
    same(any_client.indexing_one_hot(x, index, 1), np.take_along_axis(x, index[:, None], 1))
    changed = x.copy()
    np.put_along_axis(changed, index[:, None], x[:, :1], 1)
    same(any_client.indexing_set_one_hot(x, index, x[:, :1], 1), changed)


def test_a_bool_of_any_byte_stays_true(any_client):
    stored = np.uint8([0, 1, 2, 128, 255, 0]).reshape(1, 2, 1, 3)
    y = any_client.relayout(any_client.pad(stored.view(bool), [(0, 1)] * 4), "NCHW", "NHWC")
    expected = np.pad(stored, [(0, 1)] * 4).transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(y.view(np.uint8), expected)


@pytest.mark.parametrize(
    ("message", "other", "own"),
    [
        (messages.Pad, "edge", "replicate"),
        (messages.PadBackward, "edge", "replicate"),
        (messages.Resize, "bilinear", "linear"),
        (messages.ResizeBackward, "bicubic", "cubic"),
    ],
)
def test_another_name_travels_as_opwires_own(message, other, own):
    assert carried(message(), mode=other)["mode"] == own


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (0.5, 0.5),
        (np.array(0.5), 0.5),
        ([0.5], (0.5,)),
        ((1, 0.25), (1.0, 0.25)),
        (np.float32([0.5, 2]), (0.5, 2.0)),
        ([], ()),
    ],
)
def test_a_weight_scale_is_one_number_or_many(given, read):
    assert carried(messages.BatchConvBias(), weight_scale=given)["weight_scale"] == read


@pytest.mark.parametrize("given", [[[1, 2]], [1, [2]], ["1"], "12", [None], {1, 2}, [1j]])
def test_other_weight_scales_are_refused(given):
    with pytest.raises(parameters.ParameterError, match="one for each output channel"):
        carried(messages.BatchConvBias(), weight_scale=given)


def test_a_message_holds_only_one_kind_of_weight_scale():
    message = messages.BatchConvBias(weight_scale=1, weight_scale_per_channel={"values": [1]})
    with pytest.raises(parameters.ParameterError, match="both set"):
        parameters.read(message)
