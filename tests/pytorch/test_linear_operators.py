"""`pad`, `resize` and `indexing_one_hot`, against PyTorch's own."""

import numpy as np
import pytest

from tests.pytorch.support import BORDER, assert_close, assert_equal, remote, torch, with_gradients

functional = torch.nn.functional

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
# From NCHW with eight channels.
LAYOUTS = {
    "NHWC": lambda x: x.permute(0, 2, 3, 1),
    "NCHW4": lambda x: x.unflatten(1, (2, 4)).permute(0, 1, 3, 4, 2),
    "NCHW44": lambda x: x.unflatten(1, (2, 4)).permute(0, 1, 3, 4, 2),
    "NCHW88": lambda x: x.unflatten(1, (1, 8)).permute(0, 1, 3, 4, 2),
    "NHWCD4": lambda x: x.unflatten(1, (2, 4)).permute(0, 3, 1, 4, 2),
}


def images(dtype=torch.float32):
    return torch.randn(2, 8, 5, 7).to(dtype).requires_grad_()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "options", [{}, {"value": 2.5}, {"mode": "replicate"}, {"mode": "reflect"}]
)
def test_pad(client, options, dtype):
    x = images(dtype)
    assert_equal(
        with_gradients(remote.pad(x, BORDER, **options, client=client), [x]),
        with_gradients(functional.pad(x.double(), (2, 1, 1, 2), **options).to(dtype), [x]),
    )


@pytest.mark.parametrize("mode", ["edge", "wrap", "symmetric"])
def test_pad_in_numpys_modes(client, mode):
    x = images()
    sources = np.pad(np.arange(x.numel()).reshape(x.shape), BORDER, mode)
    assert_equal(
        with_gradients(remote.pad(x, BORDER, mode=mode, client=client), [x]),
        with_gradients(x.take(torch.from_numpy(sources)), [x]),
    )


@pytest.mark.parametrize(("dtype", "top"), [(torch.bool, True), (torch.uint16, 65535)])
def test_masks_and_16_bit_images_are_padded_and_indexed(client, dtype, top):
    x = torch.tensor([[0, top]], dtype=dtype)
    padded = remote.pad(x, [(0, 0), (1, 0)], value=top, client=client)
    picked = remote.indexing_one_hot(x, torch.tensor([1]), 1, client=client)
    assert (padded.dtype, padded.tolist()) == (dtype, [[top, 0, top]])
    assert (picked.dtype, picked.tolist()) == (dtype, [[top]])


def test_integers_pass_exactly(client):
    y = remote.pad(torch.tensor([1, 2]), [(1, 0)], value=torch.tensor(2**53 + 1), client=client)
    assert y.tolist() == [2**53 + 1, 1, 2]


@pytest.mark.parametrize("size", [(3, 4), (9, 11)])
@pytest.mark.parametrize(
    ("mode", "torch_mode", "flags"),
    [
        ("nearest", "nearest", {}),
        ("nearest-exact", "nearest-exact", {}),
        ("linear", "bilinear", {}),
        ("linear", "bilinear", {"align_corners": True}),
        ("linear", "bilinear", {"antialias": True}),
        ("bilinear", "bilinear", {}),
        ("cubic", "bicubic", {}),
        ("bicubic", "bicubic", {}),
        ("cubic", "bicubic", {"antialias": True}),
    ],
)
def test_resize(client, size, mode, torch_mode, flags):
    x = images()
    assert_close(
        with_gradients(remote.resize(x, size, mode=mode, **flags, client=client), [x]),
        with_gradients(functional.interpolate(x, size, mode=torch_mode, **flags), [x]),
    )


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.int64, torch.float64])
def test_nearest_resize_of_labels_and_masks(client, dtype):
    x = torch.randint(2**62, (2, 3, 4, 5))
    x = x % 2 == 0 if dtype == torch.bool else x.to(dtype)
    rows, columns = torch.arange(8) // 2, torch.arange(15) // 3
    y = remote.resize(x, (8, 15), mode="nearest", client=client)
    assert y.dtype == dtype
    assert y.tolist() == x.numpy()[:, :, rows.numpy()][..., columns.numpy()].tolist()


def test_resize_of_a_16_bit_image(client):
    x = torch.tensor([[[[0, 65532]]]], dtype=torch.uint16)
    assert remote.resize(x, (1, 4), client=client).tolist() == [[[[0, 16383, 49149, 65532]]]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_resize_in_other_layouts(client, layout):
    x, arranged = images(), LAYOUTS[layout]
    assert_close(
        with_gradients(remote.resize(arranged(x), (6, 3), layout=layout, client=client), [x]),
        with_gradients(arranged(functional.interpolate(x, (6, 3), mode="bilinear")), [x]),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_resize_in_16_bits(client, dtype):
    x = images(dtype)
    expected = functional.interpolate(x.float(), (10, 14), mode="bilinear").to(dtype)
    torch.testing.assert_close(
        with_gradients(remote.resize(x, (10, 14), client=client), [x]),
        with_gradients(expected, [x]),
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("axis", "index_dtype"), [(0, torch.int64), (-2, torch.int32)])
def test_one_hot(client, axis, index_dtype, dtype):
    x = images(dtype)
    index = torch.randint(x.shape[axis], x.select(axis, 0).shape)
    y = remote.indexing_one_hot(x, index.to(index_dtype), axis, client=client)
    assert_equal(with_gradients(y, [x]), with_gradients(x.gather(axis, index.unsqueeze(axis)), [x]))


def test_a_gradient_that_is_not_finite_reaches_only_the_picked_element(client):
    x = torch.ones(2, 3, requires_grad=True)
    y = remote.indexing_one_hot(x, torch.tensor([2, 1]), 1, client=client)
    y.backward(torch.tensor([[torch.inf], [torch.nan]]))
    assert_equal(x.grad, torch.tensor([[0, 0, torch.inf], [0, torch.nan, 0]]))


def test_gradients_of_higher_orders(client):
    x, index = images(), torch.randint(8, (2, 4, 6))

    def three_orders(y):
        for _ in range(3):
            (y,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
            yield y

    ours = remote.resize(remote.pad(x, BORDER, value=3, client=client), (4, 6), client=client)
    theirs = functional.interpolate(
        functional.pad(x, (2, 1, 1, 2), value=3), (4, 6), mode="bilinear"
    )
    assert_close(
        list(three_orders(remote.indexing_one_hot(ours, index, 1, client=client))),
        list(three_orders(theirs.gather(1, index[:, None]))),
    )
