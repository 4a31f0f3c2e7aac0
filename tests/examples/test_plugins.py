"""The plug-ins of examples/plugins, served from their files, on the CPU and on the mock GPU."""

import contextlib

import numpy as np
import pytest

import opwire
from opwire_kernels.plugins.loading import load_plugins
from opwire_kernels.testing import check
from tests.support.servers import ROOT, running

FOLDER = ROOT / "examples/plugins"


@pytest.fixture(params=["cpu", "mock", pytest.param("cuda", marks=pytest.mark.gpu)])
def serve(request):
    """Gives a client of a server with one of the files."""
    device = request.param
    with contextlib.ExitStack() as stack:
        if device == "cuda":
            request.getfixturevalue("cuda")  # Skips where there is none.
        if device == "mock":
            mock = pytest.importorskip("tests.mock_cuda.conftest")
            stack.enter_context(mock.card_or_skip()).allows_pageable = True
            device = f"cuda:{mock.GPU}"

        def start(file):
            server = stack.enter_context(running(device, plugins=str(FOLDER / file)))
            return stack.enter_context(opwire.Client(server.address))

        yield start


def detections(count):
    generator = np.random.default_rng(count)
    corners = generator.uniform(0, 100, (count, 2))
    boxes = np.hstack([corners, corners + generator.uniform(10, 60, (count, 2))])
    return np.float32(boxes), generator.random(count, np.float32)


@pytest.mark.slow
def test_nms_keeps_what_torchvision_keeps(serve):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    gpu = serve("nms.py")
    for count, threshold in (0, 0.5), (90, 0.2), (90, 0.5):
        boxes, scores = detections(count)
        expected = torchvision.ops.nms(torch.tensor(boxes), torch.tensor(scores), threshold)
        assert count == 0 or 1 < len(expected) < count
        kept = gpu.call("example.nms", boxes, scores, iou_threshold=threshold)
        np.testing.assert_array_equal(kept, expected.numpy(), strict=True)
    with pytest.raises(opwire.InvalidArgument, match=r"boxes is \(89, 4\) and scores is \(90,\)"):
        gpu.call("example.nms", boxes[1:], scores)


def test_nms_declares_enough_workspace():
    (nms,) = load_plugins([str(FOLDER / "nms.py")])
    boxes, scores = detections(1000)
    assert check(nms, boxes, scores)[0] == scores.argmax()


def test_the_raw_kernel_and_its_numpy_form_follow_the_formula(serve):
    gpu = serve("raw_kernel.py")
    x = np.random.default_rng(0).uniform(-2, 2, (3, 200)).astype(np.float32)
    expected = x + np.sin(np.pi * 1.5 * np.float64(x)) ** 2 / 1.5
    np.testing.assert_allclose(gpu.call("example.snake", x, frequency=1.5), expected, atol=1e-5)
    assert gpu.call("example.snake", x[:0]).shape == (0, 200)
    with pytest.raises(opwire.InvalidArgument, match="x is float16; it must be float32"):
        gpu.call("example.snake", np.float16(x))


def test_a_model_runs_after_a_built_in_operator(serve, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    onnx = pytest.importorskip("onnx")
    weight = np.random.default_rng(0).standard_normal((4, 3), np.float32)
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        layer (float[N, 4] features) => (float[N, 3] scores) {
            product = MatMul(features, weight)
            scores = Relu(product)
        }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(model, tmp_path / "layer.onnx")
    monkeypatch.setenv("MODEL", str(tmp_path / "layer.onnx"))
    gpu, x = serve("onnx_model.py"), np.arange(-10, 10, dtype=np.int8).reshape(5, 4)

    graph = gpu.graph()
    scores = graph.run(graph.call("example.model", graph.cast(x, "float32")))
    np.testing.assert_allclose(scores, np.maximum(x @ weight, 0), atol=1e-5)
    with pytest.raises(opwire.InvalidArgument, match=r"a float32 batch of samples \(4,\)"):
        gpu.call("example.model", weight)
