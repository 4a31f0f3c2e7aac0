"""Arguments as users really write them."""

from collections import deque

import numpy as np
import pytest

import opwire
from opwire._transport.endpoint import Endpoint
from opwire_kernels.tensors import BFLOAT16

IMAGE = np.arange(48, dtype=np.float32).reshape(1, 2, 4, 6)
NO_PADDING = [(0, 0)] * 3


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "transposed": lambda array: array.transpose(2, 0, 1),
    "reversed": lambda array: array[::-1, :, ::-1],
    "every other": lambda array: array[:, ::2],
    "broadcast": lambda array: np.broadcast_to(array[:1, :, :1], array.shape),
    "fortran": np.asfortranarray,
    "big-endian": lambda array: array.astype(">f4"),
    "strided bfloat16": lambda array: array.astype(BFLOAT16)[..., ::-1],
    "read-only": read_only,
    "unaligned": unaligned,
}


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 3, 600_001)], ids=["unary", "streamed"])
@pytest.mark.parametrize("form", FORMS)
def test_any_array_gives_what_its_plain_copy_gives(client, form, shape):
    array = FORMS[form](np.random.default_rng(0).random(shape, np.float32))
    result = client.pad(array, NO_PADDING)
    assert result.dtype == array.dtype.newbyteorder("=")
    assert np.array_equal(result, array)


MASKED = np.ma.masked_equal(np.where(IMAGE == 7, np.float32(-999), IMAGE), -999)


class Variable:
    """Gives a masked array when it is read, as netCDF's do."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize(
    "x",
    [MASKED, [MASKED[0]], [tuple(MASKED[0])], deque(MASKED), Variable(), [Variable()]],
    ids=["array", "list", "deep", "deque", "file", "files"],
)
def test_masked_elements_are_refused(client, x):
    with pytest.raises(opwire.InvalidArgument, match=r"resize: x has masked elements.*filled"):
        client.resize(x, 2)
    with pytest.raises(opwire.InvalidArgument, match="has masked elements"):
        client.put(x)
    graph = client.graph()
    for wanted in graph.pad(graph.cast(x, "float16"), [(0, 0)] * np.ndim(x)), opwire.keep(x):
        with pytest.raises(opwire.InvalidArgument, match="has masked elements"):
            graph.run(wanted)


@pytest.mark.parametrize("mask", [np.ma.nomask, False], ids=["none", "all false"])
def test_a_mask_that_hides_nothing_is_accepted(client, mask):
    result = client.resize(np.ma.array(IMAGE, mask=mask), 2)
    np.testing.assert_array_equal(result, client.resize(IMAGE, 2))


def test_results_are_ordinary_arrays(client):
    result = client.pad(np.array([1, 2], ">f4"), [(1, 0)])
    assert result.flags.writeable
    assert result.flags.owndata
    result += 1
    client.pad(np.array([7, 8], ">f4"), [(1, 0)])
    assert result.tolist() == [1, 2, 3]


def test_torch_tensors_are_arrays(client):
    torch = pytest.importorskip("torch")
    assert client.pad(torch.ones(2, 1).T, [(0, 0), (1, 0)]).tolist() == [[0, 1, 1]]
    with pytest.raises(opwire.InvalidArgument, match=r"pad: x is a Tensor .*detach"):
        client.pad(torch.ones(1, requires_grad=True), [(0, 0)])


@pytest.mark.parametrize(
    "size", [3, np.int32(3), np.array(3), [3, 3], np.array([3, 3]), (6 / 2, np.uint8(3))], ids=repr
)
def test_ways_to_write_a_pair(client, size):
    np.testing.assert_array_equal(client.resize(IMAGE, size), client.resize(IMAGE, (3, 3)))


@pytest.mark.parametrize("dtype", ["uint8", "u1", np.uint8, np.dtype(np.uint8)], ids=repr)
def test_ways_to_write_a_dtype(client, dtype):
    assert client.cast(IMAGE, dtype).dtype == np.uint8


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda gpu: gpu.resize(IMAGE.astype(float), 2), r"resize: x .*float64.*astype"),
        (lambda gpu: gpu.resize(IMAGE[0], 2), r"resize: x has shape \(2, 4, 6\).*x\[None\]"),
        (lambda gpu: gpu.resize(IMAGE, 2, layout="NCHW4"), r"resize: x has shape .*C/4"),
        (lambda gpu: gpu.resize(IMAGE, 2, layout="HWC"), r"layout is 'HWC'; .*'NHWC'"),
        (lambda gpu: gpu.resize(IMAGE, 2, mode="trilinear"), r"mode is 'trilinear'; .*'linear'"),
        (lambda gpu: gpu.resize(IMAGE, 2, mode=None), r"resize: mode is None"),
        (lambda gpu: gpu.resize(IMAGE, (2, 2, 3)), r"size is \(2, 2, 3\); .*\(height, width\)"),
        (lambda gpu: gpu.resize(IMAGE, 0.5), r"resize: size is 0.5"),
        (lambda gpu: gpu.resize(IMAGE, "22"), r"resize: size is '22'"),
        (lambda gpu: gpu.resize(IMAGE, True), r"resize: size is True"),
        (lambda gpu: gpu.resize(IMAGE, 10**5000), r"resize: size is an integer of"),
        (lambda gpu: gpu.resize(IMAGE, (0, 0)), r"resize: size is \(0, 0\)"),
        (lambda gpu: gpu.resize(IMAGE, None), r"resize: size is"),
        (lambda gpu: gpu.resize(IMAGE, 2, antialias="no"), r"antialias is 'no'; .*True or False"),
        (lambda gpu: gpu.resize(None, 2), r"resize: x is missing"),
        (lambda gpu: gpu.resize(np.uint32(IMAGE), 2), r"resize: x has dtype uint32"),
        (lambda gpu: gpu.resize("cat.png", 2), r"resize: x has dtype <U7"),
        (lambda gpu: gpu.pad([[1], [1, 2]], 1), r"pad: pad_width is 1; .*pair"),
        (lambda gpu: gpu.pad([1], (1, 1)), r"pad: pad_width is \(1, 1\); .*for each axis"),
        (lambda gpu: gpu.pad([[1], [1, 2]], [(0, 0)]), r"pad: x is a list that numpy"),
        (lambda gpu: gpu.pad([1], [(1, 1)], value="0"), r"pad: value is '0'"),
        (lambda gpu: gpu.pad(1.0, []), r"pad: "),
        (lambda gpu: gpu.cast(IMAGE, "complex"), r"cast: dtype is .*complex"),
        (lambda gpu: gpu.cast(IMAGE, "int8,("), r"cast: dtype is 'int8,\('"),
        (lambda gpu: gpu.cast(IMAGE, "pixels"), r"cast: dtype is 'pixels'"),
        (lambda gpu: gpu.cast(IMAGE, "fp16"), r"cast: dtype is 'fp16'.* such as 'float16'"),
        (lambda gpu: gpu.resize(gpu.graph().resize(IMAGE, 4), 2), r"x is a Value of a graph;"),
        (lambda gpu: gpu.graph().run({"y": IMAGE}), r"values is a dict; .* a list of them"),
        (lambda gpu: gpu.graph().plan(x for x in [IMAGE]), r"values is a generator"),
        (lambda gpu: gpu.with_options(timeout=0), r"timeout is 0"),
        (lambda gpu: gpu.with_options(algorithm="naive"), r"such as \{'resize': 'naive'\}"),
        (lambda gpu: gpu.with_options(algorithm={"resise": "naive"}), r"The operators are pad"),
        (lambda gpu: gpu.with_options(workspace_limit="1GiB"), r"a number of bytes"),
    ],
)
def test_slips_are_explained(client, call, text):
    with pytest.raises(opwire.InvalidArgument, match=text) as caught:
        call(client)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("written", "target"),
    [
        ("gpu-host", "gpu-host:50051"),
        (" localhost:7\n", "localhost:7"),
        ("[::1]:7", "[::1]:7"),
        ("dns:///gpu", "dns:///gpu:50051"),
        ("ipv4:127.0.0.1:1, 127.0.0.2", "ipv4:127.0.0.1:1,127.0.0.2:50051"),
    ],
)
def test_addresses(written, target):
    assert Endpoint(written, None, None).target == target


@pytest.mark.parametrize("written", ["http://localhost:1", "localhost:0", "50051", "a b", 50051])
def test_bad_addresses(written):
    with pytest.raises(opwire.InvalidArgument, match="host:port"):
        opwire.Client(written)
